//! A store that is lost, locked or full.
