//! A daemon whose files are removed, or that is stopped or killed.
