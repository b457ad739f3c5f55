//! How the model's types are kept in columns.

use sqlx::{
    Decode, Encode, Postgres, Type,
    encode::IsNull,
    error::BoxDynError,
    postgres::{PgArgumentBuffer, PgHasArrayType, PgTypeInfo, PgValueRef},
};

use crate::model::{AllocationState, Digest, EndReason, KeyId, Name, NodePrefix, Salt, ServiceName, TokenState};

macro_rules! stored_as {
    ($column:ty, $to_column:expr, $from_column:expr, $($type:ty),+) => {$(
        impl Type<Postgres> for $type {
            fn type_info() -> PgTypeInfo {
                <$column as Type<Postgres>>::type_info()
            }
        }

        impl PgHasArrayType for $type {
            fn array_type_info() -> PgTypeInfo {
                <$column>::array_type_info()
            }
        }

        impl Encode<'_, Postgres> for $type {
            fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
                let to_column: fn(&Self) -> $column = $to_column;
                <$column as Encode<Postgres>>::encode(to_column(self), buffer)
            }
        }

        impl Decode<'_, Postgres> for $type {
            fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
                let from_column: fn($column) -> Result<Self, BoxDynError> = $from_column;
                from_column(<$column as Decode<Postgres>>::decode(value)?)
            }
        }
    )+};
}

stored_as!(&str, |value| value.as_str(), |text| Ok(text.parse()?), Name, NodePrefix, ServiceName);
stored_as!(&str, |value| value.as_str(), |text| Ok(text.parse()?), AllocationState, EndReason, TokenState);
stored_as!(&[u8], |value| &value.0, |bytes| Ok(Self(bytes.try_into()?)), Digest, KeyId, Salt);
