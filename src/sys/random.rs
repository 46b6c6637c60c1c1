//! Values that nobody can guess.

/// 128 random bits in hex.
pub fn token() -> crate::error::Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)
        .map_err(|error| crate::error::failed!("the system gives no random numbers: {error}"))?;
    Ok(hex::encode(bytes))
}
