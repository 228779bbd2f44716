//! Writing errors to the process log.

use std::error::Error;

use migdeck_shared::text;

/// An error and the chain of its causes, on one line and without control characters.
pub fn describe(error: &dyn Error) -> String {
    let mut line = error.to_string();
    let mut source = error.source();
    while let Some(cause) = source {
        let cause_text = cause.to_string();
        if !line.contains(&cause_text) {
            line = format!("{line} Caused by: {cause_text}");
        }
        source = cause.source();
    }
    text::escape_unsafe(&line)
}

#[cfg(test)]
mod tests {
    use migdeck_shared::Problem;

    use super::*;

    #[test]
    fn each_cause_is_shown_once() {
        let root = std::io::Error::other("no route\nto host");
        let inner = Problem::bad_request("Inner.", "Retry.").caused_by(root);
        let outer = Problem::bad_request("Outer.", "Wait.").caused_by(inner);
        let line = describe(&outer);
        assert!(line.starts_with("Outer. Wait. Caused by: Inner. Retry. Caused by: no route"));
        assert!(!line.contains('\n'));

        let quoted = Problem::internal("disk full").caused_by("disk full");
        assert_eq!(describe(&quoted), quoted.to_string());
    }
}
