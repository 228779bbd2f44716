//! A driver or a host that stops answering.
