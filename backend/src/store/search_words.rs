//! Splits text into the words that the audit log's index keeps.

const MAX_WORD_CHARS: usize = 32;

/// A run of letters or digits, in lower case.
pub struct Word {
    pub text: String,
    /// Whether its script has no spaces between words, so that it may be a whole sentence.
    pub is_unspaced: bool,
}

impl Word {
    /// Each letter of the word, together with the letter after it if there is one.
    pub fn letter_pairs(&self) -> Vec<String> {
        let letters: Vec<char> = self.text.chars().collect();
        (0..letters.len())
            .map(|start| letters[start..].iter().take(2).collect())
            .collect()
    }
}

/// A dot before a digit stays inside its word, so `1g.10gb` and `10.0.0.7` are one word each.
pub fn split(text: &str) -> Vec<Word> {
    let mut words: Vec<Word> = Vec::new();
    let mut is_in_word = false;
    let mut letters = text.chars().flat_map(char::to_lowercase).peekable();
    while let Some(letter) = letters.next() {
        let is_unspaced = is_unspaced(letter);
        let current = words
            .last_mut()
            .filter(|word| is_in_word && word.is_unspaced == is_unspaced);
        let is_inner_dot =
            letter == '.' && current.is_some() && letters.peek().is_some_and(char::is_ascii_digit);
        is_in_word = is_unspaced || letter.is_alphanumeric() || is_inner_dot;
        if !is_in_word {
            continue;
        }
        match current {
            Some(word) if is_unspaced || word.text.chars().count() < MAX_WORD_CHARS => {
                word.text.push(letter);
            }
            Some(_) => {}
            None => words.push(Word {
                text: letter.into(),
                is_unspaced,
            }),
        }
    }
    words
}

fn is_unspaced(letter: char) -> bool {
    matches!(letter,
        // Thai, Lao, Tibetan, Myanmar and Khmer
        '\u{0e00}'..='\u{109f}' | '\u{1780}'..='\u{17ff}'
        // Japanese kana
        | '\u{3005}' | '\u{3041}'..='\u{30fa}' | '\u{30fc}'..='\u{30ff}' | '\u{ff66}'..='\u{ff9f}'
        // Chinese characters
        | '\u{3400}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{323af}'
        // Korean, which joins particles to its words
        | '\u{ac00}'..='\u{d7af}'
        // Emoji
        | '\u{1f300}'..='\u{1faff}'
    )
}
