//! Keeps users' text from becoming a mention or a disguised link in Slack or Mattermost.

use migdeck_shared::text;

const ZERO_WIDTH_SPACE: char = '\u{200B}';

/// Both products take `<…>` for a mention or a link, and show the three HTML entities as text.
///
/// Mattermost also reads `@name` and `[label](address)`. Slack would show a backslash before them,
/// and Mattermost decodes entities before it looks for mentions, so they get an invisible space.
pub fn escape(message: &str) -> String {
    let mut escaped = String::new();
    let mut previous = ' ';
    for letter in text::escape_unsafe(message).chars() {
        match letter {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            // Within a word, as in an e-mail address or in 1g.10gb@2, it is no mention.
            '@' if !previous.is_ascii_alphanumeric() => escaped.extend(['@', ZERO_WIDTH_SPACE]),
            '(' if previous == ']' => escaped.extend([ZERO_WIDTH_SPACE, '(']),
            _ => escaped.push(letter),
        }
        previous = letter;
    }
    escaped
}
