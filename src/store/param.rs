//! Statement parameters that know their own type. A statement is then sent in one message, with no prepared state
//! for a pooler to lose.

use std::error::Error;

use bytes::BytesMut;
use jiff::Timestamp;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::model::run::RuntimeId;
use crate::model::{CampaignName, JobId, Json, Natural, QueueName, Span, WorkerName};

type Fault = Box<dyn Error + Sync + Send>;

pub trait Param: ToSql + Sync {
    fn pg_type(&self) -> Type;
}

impl<T: PgType + ToSql + Sync> Param for T {
    fn pg_type(&self) -> Type {
        T::TYPE
    }
}

/// The built-in type that a value is sent as. Cast it in the statement where another is needed.
pub trait PgType {
    const TYPE: Type;
    const ARRAY: Type;
}

macro_rules! pg_types {
    ($($rust:ty => $one:ident, $array:ident;)*) => {$(
        impl PgType for $rust {
            const TYPE: Type = Type::$one;
            const ARRAY: Type = Type::$array;
        }
    )*};
}

pg_types! {
    bool => BOOL, BOOL_ARRAY;
    i32 => INT4, INT4_ARRAY;
    i64 => INT8, INT8_ARRAY;
    f64 => FLOAT8, FLOAT8_ARRAY;
    str => TEXT, TEXT_ARRAY;
    String => TEXT, TEXT_ARRAY;
    [u8] => BYTEA, BYTEA_ARRAY;
    Timestamp => TIMESTAMPTZ, TIMESTAMPTZ_ARRAY;
    serde_json::Value => JSONB, JSONB_ARRAY;
}

impl<T: PgType + ?Sized> PgType for &T {
    const TYPE: Type = T::TYPE;
    const ARRAY: Type = T::ARRAY;
}

impl<T: PgType> PgType for Option<T> {
    const TYPE: Type = T::TYPE;
    const ARRAY: Type = T::ARRAY;
}

impl<T: PgType> PgType for [T] {
    const TYPE: Type = T::ARRAY;
    const ARRAY: Type = T::ARRAY;
}

impl<T: PgType> PgType for Vec<T> {
    const TYPE: Type = T::ARRAY;
    const ARRAY: Type = T::ARRAY;
}

/// Sends and reads a model type as the plain type inside it.
macro_rules! stored_as {
    ($($model:ty as $plain:ty: $write:expr, $read:expr;)*) => {$(
        impl PgType for $model {
            const TYPE: Type = <$plain>::TYPE;
            const ARRAY: Type = <$plain>::ARRAY;
        }

        impl ToSql for $model {
            fn to_sql(&self, ty: &Type, out: &mut BytesMut) -> Result<IsNull, Fault> {
                let write: fn(&$model) -> $plain = $write;
                write(self).to_sql(ty, out)
            }

            fn accepts(ty: &Type) -> bool {
                *ty == Self::TYPE
            }

            to_sql_checked!();
        }

        impl<'a> FromSql<'a> for $model {
            fn from_sql(ty: &Type, raw: &'a [u8]) -> Result<Self, Fault> {
                let read: fn($plain) -> Result<$model, Fault> = $read;
                read(FromSql::from_sql(ty, raw)?)
            }

            fn accepts(ty: &Type) -> bool {
                *ty == Self::TYPE
            }
        }
    )*};
}

stored_as! {
    JobId as i64: |id| id.0, |id| Ok(JobId(id));
    Span as f64: |span| span.as_secs_f64(), |secs| Ok(Span::try_from_secs(secs)?);
    CampaignName as &str: CampaignName::as_str, |name| Ok(name.parse()?);
    Natural as String: Natural::to_string, |digits| Ok(digits.parse()?);
    Json as &str: Json::text, |text| Ok(text.parse()?);
    RuntimeId as &str: RuntimeId::as_str, |id| Ok(id.parse()?);
    QueueName as &str: QueueName::as_str, |name| Ok(name.parse()?);
    WorkerName as &str: WorkerName::as_str, |name| Ok(name.parse()?);
}
