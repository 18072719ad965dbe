//! A column that the writer thread is filling.

use integer_encoding::VarInt;

/// More than all the numbers of one record take.
const RECORD_BYTES: usize = 256;
const ZEROED_BYTES: usize = 8 << 10;

/// It is zeroed ahead of its end, which brings its memory into the processor's cache far sooner
/// than small writes do.
#[derive(Default)]
pub struct ColumnBuffer {
    zeroed: Vec<u8>,
    pub length: usize,
}

impl ColumnBuffer {
    pub fn with_capacity(bytes: usize) -> Self {
        let zeroed = Vec::with_capacity(bytes + RECORD_BYTES + ZEROED_BYTES);
        Self { zeroed, length: 0 }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.zeroed[..self.length]
    }

    #[inline(always)]
    fn make_room(&mut self, bytes: usize) {
        if self.length + bytes > self.zeroed.len() {
            self.zero_ahead(bytes);
        }
    }

    #[cold]
    fn zero_ahead(&mut self, bytes: usize) {
        self.zeroed.resize(self.length + bytes + ZEROED_BYTES, 0);
    }

    /// Puts so many zeros, and then the bytes.
    #[inline(always)]
    pub fn put_after_zeros(&mut self, zeros: usize, bytes: &[u8]) {
        self.make_room(zeros + bytes.len());
        let start = self.length + zeros;
        self.length = start + bytes.len();
        self.zeroed[start..self.length].copy_from_slice(bytes);
    }

    #[inline(always)]
    pub fn put(&mut self, bytes: &[u8]) {
        self.put_after_zeros(0, bytes);
    }

    /// For the numbers of one record.
    #[inline(always)]
    pub fn numbers(&mut self) -> NumberWriter<'_> {
        self.make_room(RECORD_BYTES);
        NumberWriter {
            room: (self.zeroed[self.length..].first_chunk_mut()).expect("there is room"),
            written: 0,
            length: &mut self.length,
        }
    }
}

/// The column's length is stored only once, as this is dropped.
pub struct NumberWriter<'a> {
    room: &'a mut [u8; RECORD_BYTES],
    written: usize,
    length: &'a mut usize,
}

impl NumberWriter<'_> {
    #[inline(always)]
    pub fn put_byte(&mut self, byte: u8) {
        self.room[self.written] = byte;
        self.written += 1;
    }

    #[inline(always)]
    pub fn put(&mut self, number: impl VarInt) {
        self.written += number.encode_var(&mut self.room[self.written..]);
    }
}

impl Drop for NumberWriter<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        *self.length += self.written;
    }
}
