-- The nice application.

-- What claim ids are enciphered with. Every node shares it, so any node takes any claim.
create table workmesh.nice_key as select uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()) as key;
alter table workmesh.nice_key replica identity full;

-- The server has computed each of these itself, so they stand whatever becomes of their fields.
create table workmesh.nice_finds (
    campaign_id int references workmesh.campaigns on delete cascade,
    number numeric,
    base int not null,
    num_uniques int not null,
    niceness float8 not null generated always as (num_uniques::float8 / base) stored,
    worker text not null,
    at timestamptz not null default now(),
    primary key (campaign_id, number)
);

create index nice_finds_by_niceness on workmesh.nice_finds (niceness desc, number);

create function workmesh.record_nice_finds() returns trigger language plpgsql as $$
begin
    insert into workmesh.nice_finds (campaign_id, number, base, num_uniques, worker)
    select campaign_id, number, substring(campaign from '\d+$')::int, num_uniques, new.worker
    from (select * from workmesh.pass where id = new.pass and verifier in ('nice-niceonly', 'nice-detailed')) as pass,
        lateral (
            select *
            from json_to_recordset(new.result::json -> 'nice_numbers') as find (number numeric, num_uniques int)
            where pass.id is not null offset 0) as find
    on conflict do nothing;
    return null;
end $$;

-- The verifiers store results in a form that begins like this if, and only if, it lists a number.
create trigger nice_finds after insert on workmesh.opinions
for each row when (starts_with(new.result, '{"nice_numbers":[{')) execute function workmesh.record_nice_finds();
