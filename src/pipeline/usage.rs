//! Tokens and dollars.

use serde::{Deserialize, Serialize};

/// A sum over model calls, or a correction to one. The `spend` table describes the fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    #[serde(skip_serializing_if = "is_zero")]
    pub calls: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub input_tokens: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub output_tokens: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub searches: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub usd: f64,
    #[serde(skip_serializing_if = "is_zero")]
    pub unmetered: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub unpriced: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub estimated: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub charged_tokens: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub charged_usd: f64,
    #[serde(skip_serializing_if = "is_zero")]
    pub subscription_usd: f64,
}

fn is_zero<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Usage {
    /// Adds `other`, or with a `sign` of -1 takes it away.
    pub fn plus(self, other: Self, sign: i64) -> Self {
        // Round, so that adding an estimate and subtracting it again leaves no floating-point
        // error.
        let dollars = |a: f64, b: f64| ((a + b * sign as f64) * 1e9).round() / 1e9;
        Self {
            calls: self.calls + other.calls * sign,
            input_tokens: self.input_tokens + other.input_tokens * sign,
            output_tokens: self.output_tokens + other.output_tokens * sign,
            searches: self.searches + other.searches * sign,
            usd: dollars(self.usd, other.usd),
            unmetered: self.unmetered + other.unmetered * sign,
            unpriced: self.unpriced + other.unpriced * sign,
            estimated: self.estimated + other.estimated * sign,
            charged_tokens: self.charged_tokens + other.charged_tokens * sign,
            charged_usd: dollars(self.charged_usd, other.charged_usd),
            subscription_usd: dollars(self.subscription_usd, other.subscription_usd),
        }
    }
}
