-- Tokens and dashboard sessions. Every node keeps all of them in memory, so checking one costs no statement.

create table workmesh.tokens (
    name text collate "C" primary key,
    -- SHA-256 of the token. Tokens are random and long, so a slow hash would add nothing.
    digest bytea not null unique,
    -- An SQS key is looked up by the digest of its id. Checking a signature needs its secret itself.
    signing_secret text,
    "grant" jsonb not null,
    created_by text not null,
    created_at timestamptz not null default now(),
    expires_at timestamptz
);

create table workmesh.sessions (
    digest bytea primary key,
    -- Null for the admin token, which is not stored.
    token text collate "C" references workmesh.tokens on delete cascade,
    expires_at timestamptz not null
);

-- Changes whenever either table does. It is random, so that a restored backup differs too.
create table workmesh.keyring (version text not null);
alter table workmesh.keyring replica identity full;
insert into workmesh.keyring values (gen_random_uuid());

-- Runs before the statement, so the row's lock also makes writers take turns.
create function workmesh.keyring_changed() returns trigger language plpgsql as $$
begin
    update workmesh.keyring set version = gen_random_uuid();
    perform pg_notify('workmesh', '"tokens_changed"');
    return null;
end $$;

create trigger changed before insert or update or delete or truncate on workmesh.tokens
    execute function workmesh.keyring_changed();
create trigger changed before insert or update or delete or truncate on workmesh.sessions
    execute function workmesh.keyring_changed();

create function workmesh.describe_token(token workmesh.tokens) returns jsonb language sql stable set timezone = 'UTC' as $$
    select token."grant" || jsonb_build_object(
        'name', token.name, 'sqs', token.signing_secret is not null, 'created_by', token.created_by,
        'created_at', token.created_at, 'expires_at', token.expires_at)
$$;

create function workmesh.create_token(
    p_name text, p_digest bytea, p_signing_secret text, p_grant jsonb, p_created_by text, p_lifetime float8
) returns jsonb language plpgsql as $$
declare
    v_token workmesh.tokens;
begin
    insert into workmesh.tokens
    values (p_name, p_digest, p_signing_secret, p_grant, p_created_by, now(), now() + workmesh.seconds(p_lifetime))
    on conflict (name) do nothing
    returning * into v_token;
    if not found then
        perform workmesh.refuse('wrong_state', format('there is a token named %s: revoke it, or choose another name', p_name));
    elsif (select count(*) from workmesh.tokens) > 10000 then
        perform workmesh.refuse('too_large', 'there are 10,000 tokens already: revoke some');
    end if;
    return workmesh.describe_token(v_token);
end $$;

-- Also forgets the sessions that have expired, and all but the token's latest hundred.
create function workmesh.open_session(p_digest bytea, p_token text, p_lifetime float8) returns void
language plpgsql as $$
begin
    insert into workmesh.sessions values (p_digest, p_token, now() + workmesh.seconds(p_lifetime));
    delete from workmesh.sessions
    where expires_at < now() or digest in (
        select digest from workmesh.sessions where token is not distinct from p_token order by expires_at desc offset 100);
exception when foreign_key_violation then
    perform workmesh.refuse('unauthorized', 'the token has been revoked');
end $$;

-- Everything, or null if nothing has changed since `p_version`.
create function workmesh.read_keyring(p_version text) returns json language sql stable set timezone = 'UTC' as $$
    select json_build_object(
        'version', version,
        'tokens', array(
            select json_build_object(
                'digest', encode(digest, 'hex'), 'signing_secret', signing_secret, 'token', workmesh.describe_token(token))
            from workmesh.tokens as token),
        'sessions', array(
            select json_build_object('digest', encode(digest, 'hex'), 'token', token, 'expires_at', expires_at)
            from workmesh.sessions))
    from workmesh.keyring where version <> p_version
$$;
