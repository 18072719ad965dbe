//! Macros that turn one declaration into a type, its parser and its encoder.

/// Declares records: their fields follow one another with no tags or padding.
/// A record that borrows from its input names that lifetime `'a`.
#[macro_export]
macro_rules! records {
    ($(
        $(#[$doc:meta])*
        $visibility:vis struct $name:ident $(<$lifetime:lifetime>)? {
            $($(#[$field_doc:meta])* $field:ident: $type:ty,)*
        }
    )*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq)]
        $visibility struct $name $(<$lifetime>)? {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        $crate::records!(@decode $name [$($lifetime)?] [$($lifetime)? 'input] $($field: $type,)*);

        impl $(<$lifetime>)? $crate::Encode for $name $(<$lifetime>)? {
            #[inline]
            fn encode(&self, out: &mut impl ::bytes::BufMut) {
                $($crate::Encode::encode(&self.$field, out);)*
            }
        }
    )*};

    (@decode $name:ident [$($own:lifetime)?] [$input:lifetime $($unused:lifetime)?]
        $($field:ident: $type:ty,)*
    ) => {
        impl<$input> $crate::Decode<$input> for $name $(<$own>)? {
            #[inline]
            fn parse(input: &$input [u8]) -> $crate::Parsed<$input, Self> {
                $(let (input, $field) = <$type as $crate::Decode>::parse(input)?;)*
                Ok((input, Self { $($field,)* }))
            }
        }
    };
}

/// Declares a number with a meaning of its own, and the values that have names.
macro_rules! numbers {
    ($(
        $(#[$doc:meta])*
        pub struct $name:ident($type:ty) { $($(#[$value_doc:meta])* $constant:ident = $value:expr,)* }
    )*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $type);

        impl $name {
            $($(#[$value_doc])* pub const $constant: Self = Self($value);)*
        }

        impl<'a> $crate::Decode<'a> for $name {
            #[inline]
            fn parse(input: &'a [u8]) -> $crate::Parsed<'a, Self> {
                let (rest, value) = <$type as $crate::Decode>::parse(input)?;
                Ok((rest, Self(value)))
            }
        }

        impl $crate::Encode for $name {
            #[inline]
            fn encode(&self, out: &mut impl ::bytes::BufMut) {
                $crate::Encode::encode(&self.0, out);
            }
        }
    )*};
}

/// Declares the bodies that an opcode, which travels apart from them, chooses between.
macro_rules! by_opcode {
    (
        $(#[$doc:meta])*
        pub enum $name:ident<$lifetime:lifetime> {
            $($(#[$variant_doc:meta])* $opcode:ident => $variant:ident($type:ty),)*
        }
    ) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq)]
        pub enum $name<$lifetime> {
            $($(#[$variant_doc])* $variant($type),)*
        }

        impl<$lifetime> $name<$lifetime> {
            pub fn has_opcode(opcode: $crate::OpCode) -> bool {
                matches!(opcode, $($crate::OpCode::$opcode)|*)
            }

            pub fn opcode(&self) -> $crate::OpCode {
                match self {
                    $(Self::$variant(_) => $crate::OpCode::$opcode,)*
                }
            }

            #[inline]
            pub fn parse(
                opcode: $crate::OpCode,
                input: &$lifetime [u8],
            ) -> $crate::Parsed<$lifetime, Self> {
                match opcode {
                    $($crate::OpCode::$opcode => {
                        let (rest, body) = <$type as $crate::Decode>::parse(input)?;
                        Ok((rest, Self::$variant(body)))
                    })*
                    _ => $crate::codec::invalid(input),
                }
            }

            #[inline]
            pub fn decode(
                opcode: $crate::OpCode,
                body: &$lifetime [u8],
            ) -> Result<Self, $crate::Malformed> {
                $crate::codec::finish(Self::parse(opcode, body)).map(|(value, _)| value)
            }
        }

        impl $crate::Encode for $name<'_> {
            #[inline]
            fn encode(&self, out: &mut impl ::bytes::BufMut) {
                match self {
                    $(Self::$variant(body) => $crate::Encode::encode(body, out),)*
                }
            }
        }
    };
}
