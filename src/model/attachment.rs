//! A picture or a PDF that goes to a model with the prompt.

use base64::Engine;
use imagesize::ImageType;
use std::sync::Arc;

const PDF: &str = "application/pdf";
/// Anthropic counts a token for this many pixels. The other providers count fewer tokens.
const PIXELS_A_TOKEN: usize = 750;
/// Gemini counts about this much for a picture, however small.
const LEAST_FOR_A_PICTURE: usize = 1200;
/// Providers shrink a picture that would cost more.
const MOST_FOR_A_PICTURE: usize = 5000;
/// A page goes to the model both as its text and as a picture.
const TOKENS_A_PAGE: usize = 3000;
/// The size that is assumed for a page, if a PDF's list of pages is compressed.
const BYTES_A_PAGE: usize = 20 << 10;

#[derive(Clone)]
pub struct Attachment {
    pub name: String,
    pub media_type: &'static str,
    pub base64: Arc<str>,
    /// An estimate, for the budget.
    pub tokens: i64,
}

impl Attachment {
    /// Goes by the bytes, and not by the name. Returns `None` if they are no picture and no PDF.
    pub fn new(name: String, bytes: &[u8]) -> Option<Self> {
        let (media_type, tokens) = if bytes.starts_with(b"%PDF-") {
            (PDF, pages(bytes) * TOKENS_A_PAGE)
        } else {
            picture(bytes)?
        };
        Some(Self {
            name,
            media_type,
            base64: base64::engine::general_purpose::STANDARD
                .encode(bytes)
                .into(),
            tokens: tokens as i64,
        })
    }

    pub fn is_pdf(&self) -> bool {
        self.media_type == PDF
    }

    pub(super) fn data_url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.base64)
    }
}

fn picture(bytes: &[u8]) -> Option<(&'static str, usize)> {
    let media_type = match imagesize::image_type(bytes).ok()? {
        ImageType::Png => "image/png",
        ImageType::Jpeg => "image/jpeg",
        ImageType::Gif => "image/gif",
        ImageType::Webp => "image/webp",
        _ => return None,
    };
    let pixels = imagesize::blob_size(bytes)
        .map_or(usize::MAX, |size| size.width.saturating_mul(size.height));
    Some((
        media_type,
        (pixels / PIXELS_A_TOKEN).clamp(LEAST_FOR_A_PICTURE, MOST_FOR_A_PICTURE),
    ))
}

/// Counts the objects of the type `Page`. Their parents have the type `Pages`.
fn pages(pdf: &[u8]) -> usize {
    let is_a_page = |word: &&[u8]| word.starts_with(b"/Page") && !word[5].is_ascii_alphanumeric();
    match pdf.windows(6).filter(is_a_page).count() {
        0 => pdf.len().div_ceil(BYTES_A_PAGE),
        count => count,
    }
}
