-- Schedules. Nodes work out the ticks; whichever first moves `next_at` on enqueues them, in that same transaction.

create table workmesh.schedules (
    name text collate "C" primary key,
    -- As JSON text, so that its payload stays as it was sent.
    definition text not null,
    -- The part of the definition that decides the ticks.
    timing text not null,
    fixed boolean not null,
    paused boolean not null default false,
    -- Null once a cron line has no more ticks.
    next_at timestamptz,
    last_at timestamptz,
    last_job bigint
) with (fillfactor = 70);

create index schedules_by_time on workmesh.schedules (next_at) where not paused;

create function workmesh.refuse_if_fixed(p_name text) returns void language sql as $$
    select workmesh.refuse('set_by_config', format('the schedule %s is set in the config file, so change it there', name))
    from workmesh.schedules where name = p_name and fixed
$$;

-- A schedule whose timing stays the same keeps its next tick. `p_options` are those of its jobs, to be checked now.
create function workmesh.put_schedule(
    p_name text, p_definition text, p_timing text, p_options jsonb, p_next_at timestamptz, p_fixed boolean
) returns void language plpgsql as $$
begin
    perform workmesh.check_options(array[
        (1, null, null, null, null, jsonb_populate_record(null::workmesh.job_options, p_options))::workmesh.arrival]);
    perform workmesh.refuse_if_fixed(p_name) where not p_fixed;
    insert into workmesh.schedules as old (name, definition, timing, fixed, next_at)
    values (p_name, p_definition, p_timing, p_fixed, p_next_at)
    on conflict (name) do update set definition = p_definition, timing = p_timing, fixed = p_fixed,
        next_at = case when old.timing = p_timing then old.next_at else p_next_at end;
end $$;

create function workmesh.delete_schedule(p_name text) returns boolean language plpgsql as $$
begin
    perform workmesh.refuse_if_fixed(p_name);
    delete from workmesh.schedules where name = p_name;
    return found;
end $$;

-- Enqueues a job for each of some ticks, unless the schedule has changed or another node got there first.
create function workmesh.fire_schedule(
    p_name text, p_definition text, p_was_due timestamptz, p_next_at timestamptz, p_last_tick timestamptz,
    p_may_overlap boolean, p_queues text[], p_payloads text[], p_options jsonb[]
) returns bigint language plpgsql as $$
declare
    v_last_job bigint;
    v_jobs int := cardinality(p_queues);
    v_ids bigint[];
begin
    update workmesh.schedules set next_at = p_next_at
    where name = p_name and definition = p_definition and next_at = p_was_due and not paused
    returning last_job into v_last_job;
    if not found or v_jobs = 0 or not p_may_overlap and exists (select from workmesh.jobs where id = v_last_job) then
        return 0;
    end if;
    select ids into v_ids from workmesh.add_jobs(p_queues, p_payloads, p_options);
    perform workmesh.announce(v_ids);
    update workmesh.schedules set last_at = p_last_tick, last_job = v_ids[v_jobs] where name = p_name;
    return v_jobs;
end $$;

call workmesh.pin_plans('fire_schedule');
