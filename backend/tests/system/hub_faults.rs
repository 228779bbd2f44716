//! A hub whose store fails, or whose nodes run another release.
