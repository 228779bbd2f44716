//! Input past a stated limit gets a quick, short refusal.
