//! Finds where JSON's objects and arrays begin and end, several times faster than parsing it. It validates nothing.
//!
//! The text is taken 64 bytes at a time, and each question about those bytes is answered by one bit for each.

use wide::u8x16;

const BLOCK: usize = 64;

/// Where a text stands after the chunks so far.
#[derive(Default)]
pub(super) struct Brackets {
    depth: usize,
    in_string: bool,
    escaped: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Bracket {
    /// Its place in the chunk.
    pub at: usize,
    /// 1 for the outermost pair.
    pub depth: usize,
    pub opens: bool,
}

impl Brackets {
    /// How many are open.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// Hands on each bracket in the next chunk that is outside strings, and no deeper than `deepest`.
    pub fn scan(&mut self, chunk: &[u8], deepest: usize, mut each: impl FnMut(Bracket)) {
        let (blocks, rest) = chunk.as_chunks::<BLOCK>();
        let mut last = [b' '; BLOCK];
        last[..rest.len()].copy_from_slice(rest);
        for start in (0..chunk.len()).step_by(BLOCK) {
            let (block, length) = blocks.get(start / BLOCK).map_or((&last, rest.len()), |block| (block, BLOCK));
            let (opening, closing) = self.find(block, length);
            let closed = closing.count_ones() as usize;
            if self.depth > deepest + closed {
                self.depth = self.depth + opening.count_ones() as usize - closed;
                continue;
            }
            let mut brackets = opening | closing;
            while brackets != 0 {
                let bit = brackets.trailing_zeros() as usize;
                brackets &= brackets - 1;
                let opens = opening >> bit & 1 == 1;
                let depth = self.depth + usize::from(opens);
                self.depth = depth.saturating_sub(usize::from(!opens));
                if depth <= deepest {
                    each(Bracket { at: start + bit, depth, opens });
                }
            }
        }
    }

    /// The opening and the closing brackets of a block.
    fn find(&mut self, block: &[u8; BLOCK], length: usize) -> (u64, u64) {
        let (mut quotes, mut backslashes, mut opening, mut closing) = (0, 0, 0, 0);
        for (nth, bytes) in block.as_chunks::<16>().0.iter().enumerate() {
            let places = |bytes: u8x16, byte| u64::from(bytes.simd_eq(u8x16::splat(byte)).to_bitmask()) << (16 * nth);
            let bytes = u8x16::from_array(*bytes);
            // One bit tells a square bracket from a curly one.
            let curly = bytes | u8x16::splat(b'{' ^ b'[');
            quotes |= places(bytes, b'"');
            backslashes |= places(bytes, b'\\');
            opening |= places(curly, b'{');
            closing |= places(curly, b'}');
        }
        quotes &= !self.escapes(backslashes, length);
        // A byte is in a string if the quotes up to it are odd in number.
        let odd = [1, 2, 4, 8, 16, 32].into_iter().fold(quotes, |odd, shift| odd ^ (odd << shift));
        let strings = if self.in_string { !odd } else { odd };
        self.in_string = strings >> (BLOCK - 1) == 1;
        (opening & !strings, closing & !strings)
    }

    /// The bytes that a backslash escapes.
    fn escapes(&mut self, mut backslashes: u64, length: usize) -> u64 {
        let mut escaped = u64::from(std::mem::take(&mut self.escaped));
        backslashes &= !escaped;
        while backslashes != 0 {
            let bit = backslashes.trailing_zeros() as usize;
            self.escaped = bit + 1 == length;
            escaped |= 0b10 << bit;
            backslashes &= !(0b11 << bit);
        }
        escaped
    }
}

/// `json` with nothing inside some objects and arrays. `keys` names them for each depth, from 1 on.
pub fn hollow(json: &str, keys: &[&[&str]]) -> String {
    let is_named = |Bracket { at, depth, .. }: Bracket| {
        let before = json[..at].strip_suffix("\":").unwrap_or_default();
        keys[depth - 1].iter().any(|key| before.strip_suffix(key).is_some_and(|before| before.ends_with('"')))
    };
    let (mut kept, mut from, mut skipping) = (String::with_capacity(json.len().min(2048)), 0, None);
    Brackets::default().scan(json.as_bytes(), keys.len(), |bracket| match skipping {
        None if bracket.opens && is_named(bracket) => {
            kept.push_str(&json[from..=bracket.at]);
            skipping = Some(bracket.depth);
        }
        Some(depth) if bracket.depth == depth => (from, skipping) = (bracket.at, None),
        _ => {}
    });
    if skipping.is_some() { kept } else { kept + &json[from..] }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn byte_by_byte(text: &[u8], deepest: usize) -> Vec<Bracket> {
        let (mut found, mut depth, mut in_string, mut escaped) = (Vec::new(), 0usize, false, false);
        for (at, byte) in text.iter().enumerate() {
            let was_escaped = std::mem::take(&mut escaped);
            match byte {
                b'\\' => escaped = !was_escaped,
                b'"' => in_string ^= !was_escaped,
                b'{' | b'[' if !in_string => {
                    depth += 1;
                    found.push(Bracket { at, depth, opens: true });
                }
                b'}' | b']' if !in_string => {
                    found.push(Bracket { at, depth, opens: false });
                    depth = depth.saturating_sub(1);
                }
                _ => {}
            }
        }
        found.retain(|bracket| bracket.depth <= deepest);
        found
    }

    #[test]
    fn any_text_in_any_chunks_has_the_brackets_that_a_plain_reading_finds() {
        const BYTES: &[u8] = b"{{[[}]\"\"\\\\|;=\xdb\xfb\x02 a";
        let mut random = fastrand::Rng::with_seed(9);
        for _ in 0..3000 {
            let text: Vec<u8> = (0..random.usize(..400)).map(|_| BYTES[random.usize(..BYTES.len())]).collect();
            let (size, deepest) = (random.usize(1..200), random.usize(..8));
            let (mut brackets, mut found) = (Brackets::default(), Vec::new());
            for (nth, chunk) in text.chunks(size).enumerate() {
                brackets.scan(chunk, deepest, |it| found.push(Bracket { at: nth * size + it.at, ..it }));
            }
            assert_eq!(found, byte_by_byte(&text, deepest), "{} in chunks of {size}", text.escape_ascii());
        }
    }

    #[test]
    fn only_the_named_keys_at_the_given_depth_are_hollowed() {
        let json = r#"{"a":{"a":[{"é":"]"}],"ba":{"a":{"k":1}},"s":"\"a\":{1}","b":{"k":[]}},"b":[[1]]}"#;
        let hollowed = r#"{"a":{"a":[],"ba":{"a":{"k":1}},"s":"\"a\":{1}","b":{}},"b":[[1]]}"#;
        assert_eq!(hollow(json, &[&[], &[], &["a", "b"]]), hollowed);
        assert_eq!(hollow(json, &[&[], &["a"], &["a", "b"]]), r#"{"a":{},"b":[[1]]}"#);
        assert_eq!(hollow(r#"{"a":{"cut":"short"#, &[&[], &["a"]]), r#"{"a":{"#);
    }
}
