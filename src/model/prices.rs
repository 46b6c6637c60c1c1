//! Token prices: the user's own, with the vendors' list prices as a fallback.

use super::Tokens;
use crate::settings::config::{self, Config};

/// The date of `LIST`, which was taken from LiteLLM 1.115.1's table of the vendors' price pages.
pub const LISTED_ON: &str = "2027-01-01";
/// The price of a cache write as a multiple of the input price, for vendors that charge for it.
const CACHE_WRITE_FACTOR: f64 = 1.25;
/// The price of a write to Anthropic's one-hour cache, as a multiple of the input price.
const HOUR_CACHE_WRITE_FACTOR: f64 = 2.0;

/// The model that Codex 0.177 uses unless it is told another.
pub const CODEX_DEFAULT: &str = "openai:gpt-6.3-astra";

/// The dollars for one search of the web. The first row whose name starts the model's counts.
const SEARCH_PRICES: &[(&str, f64)] = &[
    ("gemini:gemini-2", 0.035),
    ("gemini:", 0.014),
    ("openai:gpt-4", 0.025),
];
const USUAL_SEARCH_PRICE: f64 = 0.01;

/// What OpenAI's service tiers multiply its prices by. The first row that fits counts.
const TIERS: &[(&[&str], &str, f64)] = &[
    (&["flex"], "openai:", 0.5),
    (&["priority", "fast"], "openai:gpt-4", 1.75),
    (&["priority", "fast"], "openai:gpt-5.5", 2.5),
    (&["priority", "fast"], "openai:", 2.0),
    (&["ultrafast"], "openai:gpt-6.2", 3.0),
    (&["ultrafast"], "openai:", 6.0),
];

/// A model's prices, in dollars per million tokens.
#[derive(Clone, Copy, Debug)]
pub struct Price {
    input: f64,
    output: f64,
    cached_input: f64,
    cache_write: f64,
    hour_cache_write: f64,
    long_prompt: LongPrompt,
    /// What the service tier multiplies the prices of tokens by.
    tier: f64,
    /// The price of one search, in dollars.
    search: f64,
    /// Whether the price comes from the built-in list, which makes a cost only an estimate.
    pub is_listed: bool,
}

/// A surcharge. If the prompt exceeds `tokens`, the prices of the whole call are multiplied by
/// `input` and `output`.
#[derive(Clone, Copy, Debug)]
struct LongPrompt {
    tokens: i64,
    input: f64,
    output: f64,
}

const FLAT: LongPrompt = LongPrompt {
    tokens: i64::MAX,
    input: 1.0,
    output: 1.0,
};
const PAST_100K: LongPrompt = LongPrompt {
    tokens: 100_000,
    input: 5.0,
    output: 5.0,
};
const PAST_200K: LongPrompt = LongPrompt {
    tokens: 200_000,
    input: 2.0,
    output: 1.5,
};
const PAST_272K: LongPrompt = LongPrompt {
    tokens: 272_000,
    ..PAST_200K
};

/// Each row has the model, its prices for input, output and cached input, and its surcharge.
const LIST: &[(&str, f64, f64, f64, LongPrompt)] = &[
    ("openai:gpt-4.1", 2.0, 8.0, 0.5, FLAT),
    ("openai:gpt-4.1-mini", 0.4, 1.6, 0.1, FLAT),
    ("openai:gpt-4o", 2.5, 10.0, 1.25, FLAT),
    ("openai:gpt-4o-mini", 0.15, 0.6, 0.075, FLAT),
    ("openai:gpt-5.1", 1.25, 10.0, 0.125, FLAT),
    ("openai:gpt-5.2", 1.75, 14.0, 0.175, FLAT),
    ("openai:gpt-5.2-codex", 1.75, 14.0, 0.175, FLAT),
    ("openai:gpt-5.3-codex", 1.75, 14.0, 0.175, FLAT),
    ("openai:gpt-5.4", 2.5, 15.0, 0.25, PAST_272K),
    ("openai:gpt-5.4-mini", 0.75, 4.5, 0.075, FLAT),
    ("openai:gpt-5.4-nano", 0.2, 1.25, 0.02, FLAT),
    ("openai:gpt-5.5", 5.0, 30.0, 0.5, PAST_272K),
    ("openai:gpt-5.6", 5.0, 30.0, 0.5, PAST_272K),
    ("openai:gpt-5.6-luna", 0.2, 1.2, 0.02, PAST_272K),
    ("openai:gpt-5.6-sol", 5.0, 30.0, 0.5, PAST_272K),
    ("openai:gpt-5.6-terra", 2.0, 12.0, 0.2, PAST_272K),
    ("openai:gpt-6-astra", 10.0, 50.0, 1.0, PAST_272K),
    ("openai:gpt-6-luna", 0.1, 0.5, 0.01, PAST_272K),
    ("openai:gpt-6-sol", 2.0, 10.0, 0.2, PAST_272K),
    ("openai:gpt-6.1-sol", 2.0, 10.0, 0.1, PAST_272K),
    ("openai:gpt-6.1-terra", 1.0, 5.0, 0.05, PAST_272K),
    ("openai:gpt-6.2-astra", 8.0, 40.0, 0.4, PAST_272K),
    ("openai:gpt-6.2-sol", 2.0, 10.0, 0.1, PAST_272K),
    (CODEX_DEFAULT, 8.0, 40.0, 0.4, PAST_272K),
    ("anthropic:claude-fable-5", 10.0, 50.0, 1.0, FLAT),
    ("anthropic:claude-fable-5-1", 10.0, 50.0, 0.25, FLAT),
    ("anthropic:claude-fable-5-2", 8.0, 40.0, 0.2, FLAT),
    ("anthropic:claude-haiku-4-5", 1.0, 5.0, 0.1, FLAT),
    ("anthropic:claude-haiku-5-5", 0.1, 0.5, 0.01, PAST_100K),
    ("anthropic:claude-opus-4-5", 5.0, 25.0, 0.5, FLAT),
    ("anthropic:claude-opus-4-6", 5.0, 25.0, 0.5, FLAT),
    ("anthropic:claude-opus-4-7", 5.0, 25.0, 0.5, FLAT),
    ("anthropic:claude-opus-4-8", 5.0, 25.0, 0.5, FLAT),
    ("anthropic:claude-opus-5", 5.0, 25.0, 0.5, FLAT),
    ("anthropic:claude-opus-5-5", 4.0, 20.0, 0.2, FLAT),
    ("anthropic:claude-sonnet-4-5", 3.0, 15.0, 0.3, FLAT),
    ("anthropic:claude-sonnet-4-6", 3.0, 15.0, 0.3, FLAT),
    ("anthropic:claude-sonnet-5", 2.0, 10.0, 0.2, FLAT),
    ("anthropic:claude-sonnet-5-5", 2.0, 10.0, 0.1, FLAT),
    ("gemini:gemini-2.5-flash-lite", 0.1, 0.4, 0.01, FLAT),
    ("gemini:gemini-3-flash-preview", 0.5, 3.0, 0.05, FLAT),
    ("gemini:gemini-3.1-flash-lite", 0.25, 1.5, 0.025, FLAT),
    ("gemini:gemini-3.1-pro-preview", 2.0, 12.0, 0.2, PAST_200K),
    ("gemini:gemini-3.5-flash", 1.5, 9.0, 0.15, FLAT),
    ("gemini:gemini-3.5-flash-lite", 0.3, 2.5, 0.03, FLAT),
    ("gemini:gemini-3.6-flash", 0.75, 3.75, 0.075, FLAT),
    ("gemini:gemini-3.7-flash", 0.75, 3.75, 0.075, FLAT),
    ("gemini:gemini-3.8-flash", 0.75, 3.75, 0.075, FLAT),
    ("gemini:gemini-4-carbon", 4.0, 20.0, 0.2, FLAT),
    ("gemini:gemini-4-hydrogen", 1.5, 7.5, 0.075, FLAT),
    ("gemini:gemini-4-neon", 3.0, 15.0, 0.15, FLAT),
    ("groq:openai/gpt-oss-120b", 0.33, 0.71, 0.165, FLAT),
    ("groq:openai/gpt-oss-20b", 0.17, 0.36, 0.09, FLAT),
    ("groq:qwen/qwen3.8-27b", 0.8, 4.0, 0.8, FLAT),
];

impl Price {
    /// Looks up the price of `label`, which is `provider:name`. The user's price wins.
    pub fn of(label: &str, config: &Config) -> Option<Self> {
        let own = |price: &config::Price| Self {
            input: price.input,
            output: price.output,
            cached_input: price.cached_input.unwrap_or(price.input),
            cache_write: price.input,
            hour_cache_write: price.input,
            long_prompt: FLAT,
            tier: 1.0,
            search: search_price(label),
            is_listed: false,
        };
        config::named(&config.prices, label)
            .map(own)
            .or_else(|| Self::listed(label))
    }

    pub fn listed(label: &str) -> Option<Self> {
        let is_date = |end: &str| {
            let digits = end.replace('-', "");
            end.starts_with("-20") && digits.len() == 8 && digits.parse::<u32>().is_ok()
        };
        let is_it = |name: &str| {
            label
                .strip_prefix(name)
                .is_some_and(|end| end.is_empty() || is_date(end))
        };
        let &(_, input, output, cached_input, long_prompt) =
            LIST.iter().find(|(name, ..)| is_it(name))?;
        Some(Self {
            input,
            output,
            cached_input,
            cache_write: input * CACHE_WRITE_FACTOR,
            hour_cache_write: input * HOUR_CACHE_WRITE_FACTOR,
            long_prompt,
            tier: 1.0,
            search: search_price(label),
            is_listed: true,
        })
    }

    /// Returns a listed price in a service tier. The user's own price is taken as it is.
    pub fn in_tier(mut self, label: &str, tier: &str) -> Self {
        let row = TIERS
            .iter()
            .find(|(names, start, _)| names.contains(&tier) && label.starts_with(start));
        if self.is_listed {
            self.tier = row.map_or(1.0, |(.., factor)| *factor);
        }
        self
    }

    pub fn cost(&self, tokens: Tokens) -> f64 {
        let factor = if tokens.input > self.long_prompt.tokens {
            self.long_prompt
        } else {
            FLAT
        };
        let fresh = tokens.input - tokens.cached - tokens.cache_written;
        let input = fresh as f64 * self.input
            + tokens.cached as f64 * self.cached_input
            + (tokens.cache_written - tokens.cache_written_for_an_hour) as f64 * self.cache_write
            + tokens.cache_written_for_an_hour as f64 * self.hour_cache_write;
        let for_tokens = input * factor.input + tokens.output as f64 * self.output * factor.output;
        for_tokens * self.tier / 1e6 + tokens.searches as f64 * self.search
    }
}

fn search_price(label: &str) -> f64 {
    let row = SEARCH_PRICES
        .iter()
        .find(|(start, _)| label.starts_with(start));
    row.map_or(USUAL_SEARCH_PRICE, |(_, price)| *price)
}

pub fn how_to_price(label: &str) -> String {
    format!(
        "add `prices: {{\"{label}\": {{input: 0.4, output: 1.6}}}}` to config.yaml, in USD for a \
         million tokens"
    )
}

pub fn no_price(label: &str) -> String {
    format!("a dollar budget needs a price; {}", how_to_price(label))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listed_price_knows_snapshots_caches_and_long_prompts() {
        let cost = |label, input, cached| {
            let tokens = Tokens {
                cached,
                ..Tokens::new(input, 1000)
            };
            Price::listed(label).map(|price| (price.cost(tokens) * 1e6).round())
        };
        assert_eq!(cost("openai:gpt-5.4", 1000, 0), Some(17_500.0));
        assert_eq!(cost("openai:gpt-5.4", 1000, 1000), Some(15_250.0));
        assert_eq!(cost("openai:gpt-5.4", 300_000, 0), Some(1_522_500.0));
        assert_eq!(
            cost("openai:gpt-5.4-mini-2026-03-17", 1000, 0),
            Some(5250.0)
        );
        assert_eq!(cost("openai:gpt-5.4-pro", 1000, 0), None);
    }
}
