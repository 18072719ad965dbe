//! Splitting a stream into messages.

use bytes::BytesMut;
use ironkeeper_jute::{Encode, FrameDecoder, FrameError, put_frame};
use tokio_util::codec::Decoder;

const LIMIT: usize = 8;

#[test]
fn frames_come_out_whole_wherever_the_stream_is_cut() {
    let mut stream = Vec::new();
    put_frame(&mut stream, "hi");
    put_frame(&mut stream, ());
    put_frame(&mut stream, true);
    assert_eq!(stream, b"\0\0\0\x06\0\0\0\x02hi\0\0\0\0\0\0\0\x01\x01");

    for chunk_size in 1..=stream.len() {
        let (mut input, mut frames) = (BytesMut::new(), Vec::new());
        for chunk in stream.chunks(chunk_size) {
            input.extend_from_slice(chunk);
            while let Some(frame) = FrameDecoder::new(LIMIT).decode(&mut input).unwrap() {
                frames.push(frame);
            }
        }
        assert_eq!(frames, [&b"\0\0\0\x02hi"[..], b"", b"\x01"]);
        assert!(input.is_empty());
    }
}

#[test]
fn a_frame_may_be_as_long_as_the_limit() {
    let input = b"\0\0\0\x0812345678rest";
    let frame = FrameDecoder::new(LIMIT).peek(input).unwrap();
    assert_eq!(frame, Some((&b"12345678"[..], &b"rest"[..])));
}

#[test]
fn a_bad_length_is_refused_before_its_payload_comes() {
    for length in [9, i32::MAX, -1, i32::MIN] {
        let prefix = length.to_bytes();
        let outcome = FrameDecoder::new(LIMIT).peek(&prefix);
        assert!(
            matches!(outcome, Err(FrameError::BadLength { claimed, limit: LIMIT }) if claimed == length),
            "{outcome:?}"
        );
    }
}

#[test]
fn no_room_is_reserved_for_an_unfinished_frame() {
    let mut input = BytesMut::from(&i32::MAX.to_be_bytes()[..]);
    let capacity = input.capacity();
    assert_eq!(
        FrameDecoder::new(usize::MAX).decode(&mut input).unwrap(),
        None
    );
    assert_eq!(input.capacity(), capacity);
}
