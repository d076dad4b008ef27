//! What must hold for any bytes. The fuzz target `resp` and a property test both run it.

use super::{Fault, Parser, plain_get};

type Command = Vec<Vec<u8>>;

/// The first two bytes choose the size of the pieces and the limit.
pub(crate) fn check(data: &[u8]) {
    let [piece, limit, input @ ..] = data else { return };
    let limit = if *limit < 128 { usize::from(*limit) + 1 } else { 1 << 20 };
    let whole = read_all(input, input.len(), limit);
    assert_eq!(whole, read_all(input, usize::from(*piece % 16) + 1, limit));
    for rest in (0..input.len()).map(|start| &input[start..]) {
        let Some((key, length)) = plain_get(rest) else { continue };
        let mut parser = Parser::default();
        let words = parser.parse(rest, usize::MAX / 2).ok().flatten();
        assert!(words.is_some_and(|it| it.len() == 2 && it.is(0, "get") && &it[1] == key));
        assert_eq!(parser.finish(), length);
    }
}

/// The commands of `input` as it arrives `piece` bytes at a time, and the fault that ends them.
pub(super) fn read_all(input: &[u8], piece: usize, limit: usize) -> (Vec<Command>, Option<Fault>) {
    let (mut parser, mut commands, mut start, mut end) = (Parser::default(), Vec::new(), 0, 0);
    loop {
        match parser.parse(&input[start..end], limit) {
            Ok(Some(words)) => {
                let command: Command = words.iter().map(Vec::from).collect();
                let (mut again, mut other) = (Vec::new(), Parser::default());
                words.encode(&mut again);
                let read_back = other.parse(&again, usize::MAX / 2).ok().flatten();
                assert!(read_back.is_some_and(|back| back.iter().eq(words.iter())));
                // A command that must wait its turn is parsed a second time.
                let second = parser.parse(&input[start..], limit).ok().flatten();
                assert!(second.is_some_and(|second| second.iter().eq(&command)));
                let length = parser.finish();
                assert!((1..=limit).contains(&length));
                commands.push(command);
                start += length;
            }
            Ok(None) if end == input.len() => return (commands, None),
            Ok(None) => {
                assert!(end - start < limit);
                end = input.len().min(end + piece);
            }
            Err(fault) => return (commands, Some(fault)),
        }
    }
}
