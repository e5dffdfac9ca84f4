-- The one way to a lease.

create function workmesh.promote_due(p_limit int) returns bigint language plpgsql as $$
declare
    v_ids bigint[] := array(
        select id from workmesh.jobs where lane = 'scheduled' and run_at <= statement_timestamp()
        order by run_at limit p_limit for no key update skip locked);
begin
    if v_ids <> '{}' then
        with promoted as (
            update workmesh.jobs set state = 'ready', lane = workmesh.lane('ready', "group") where id = any (v_ids)
            returning queue
        )
        insert into workmesh.moves select queue, 'scheduled', 'ready', count(*) from promoted group by queue;
        perform workmesh.announce(v_ids);
    end if;
    return cardinality(v_ids);
end $$;

-- Locks the next ready jobs that have no group. The caller's cursor skips what it knows to be taken: look at each of
-- `p_priorities` from the matching id in `p_from`, and then at every priority under `p_below`.
create function workmesh.pick_from_line(
    p_queue text, p_wanted int, p_priorities int[] default '{}', p_from bigint[] default '{}',
    p_below bigint default 2147483648
) returns table (place tid, bytes int) language plpgsql as $$
declare
    v_found int := 0;
begin
    if p_priorities <> '{}' then
        return query
            select job.* from unnest(p_priorities, p_from) as mark (priority, id), lateral (
                select ctid, octet_length(payload) from workmesh.jobs
                where queue = p_queue and lane = 'line' and workmesh.probe(priority, mark.priority) and id >= mark.id
                    and state = 'ready'
                order by priority desc, id limit p_wanted for no key update skip locked) as job
            limit p_wanted;
        get diagnostics v_found = row_count;
    end if;
    if v_found < p_wanted and p_below > -2147483648 then
        return query
            select ctid, octet_length(payload) from workmesh.jobs
            where queue = p_queue and lane = 'line' and priority < p_below and state = 'ready'
            order by priority desc, id limit p_wanted - v_found for no key update skip locked;
    end if;
end $$;

create function workmesh.has_ready(p_queue text, p_lane workmesh.lane) returns boolean language plpgsql stable as $$
begin
    return (
        select true from workmesh.jobs where queue = p_queue and lane = p_lane and state = 'ready'
        order by priority desc, id limit 1) is not null;
end $$;

create function workmesh.group_running(p_queue text, p_group text, p_limit int)
returns table (jobs bigint) language sql stable as $$
    select count(*) from (
        select from workmesh.jobs where queue = p_queue and lane = 'group_running' and workmesh.probe("group", p_group)
        order by "group", priority desc, id limit p_limit) as running
$$;

-- A group's oldest live job, whatever its state.
create function workmesh.group_head(p_queue text, p_group text)
returns table (id bigint, priority int, state workmesh.state, fence bigint) language sql stable as $$
    select id, priority, state, fence from workmesh.jobs where queue = p_queue and workmesh.probe("group", p_group)
    order by "group", id limit 1
$$;

-- The groups named after `p_after`, up to `p_until`, that can start a job now: how many, and in order, which.
-- With `p_repeats`, a head that has had a lease before may start although later jobs of its group still run.
create function workmesh.open_groups(
    p_queue text, p_after text, p_until text, p_limit int, p_wanted int, p_repeats boolean default false
) returns table (name text, room bigint, head_priority int, head_id bigint) language plpgsql stable as $$
begin
    return query
        with recursive walk (name, is_group) as (
            select p_after collate "C", false
            union all
            select next."group", true from walk, lateral (
                select "group" from workmesh.jobs where queue = p_queue and lane = 'group_ready' and "group" > walk.name
                order by "group", priority desc, id limit 1) as next
            where p_until is null or next."group" <= p_until
        )
        select walk.name, coalesce(p_limit - running.jobs, p_wanted), head.priority, head.id
        from walk
            left join lateral (
                select * from workmesh.group_running(p_queue, walk.name, p_limit) where p_limit is not null limit 1
            ) as running on true
            left join lateral (
                select * from workmesh.group_head(p_queue, walk.name) where p_limit = 1 limit 1
            ) as head on true
        where is_group and coalesce(head.state = 'ready', true)
            and (coalesce(running.jobs < p_limit, true) or p_repeats and head.fence is not null)
        limit p_wanted;
end $$;

-- Locks the next ready jobs, taking turns among groups from where the last refill stopped. Jobs without a group take
-- their turn as the group '', to which `p_limit` does not apply. The caller holds the queue's gate.
create function workmesh.pick_from_groups(p_queue text, p_wanted int, p_limit int)
returns table (place tid, bytes int) language plpgsql as $$
declare
    v_last text := (select last_group from workmesh.gates where queue = p_queue);
    v_names text[];
    v_rooms bigint[];
    v_head_priorities int[];
    v_head_ids bigint[];
    v_share int;
    v_places tid[];
    v_bytes int[];
    v_more boolean;
begin
    select array_agg(name), array_agg(room), array_agg(head_priority), array_agg(head_id)
    into v_names, v_rooms, v_head_priorities, v_head_ids
    from (
        select * from workmesh.open_groups(p_queue, v_last, null, p_limit, p_wanted)
        union all
        select '', p_wanted, null, null where workmesh.has_ready(p_queue, 'line')
        union all
        select * from workmesh.open_groups(p_queue, '', v_last, p_limit, p_wanted)
        limit p_wanted
    ) as open;
    if v_names is null then
        return;
    end if;

    -- Each group gets an even share. Where some cannot use theirs, the shares grow.
    v_share := ceil(p_wanted::float8 / cardinality(v_names));
    loop
        select array_agg(picked.place), array_agg(picked.bytes), (array_agg(name))[count(*)],
            bool_or(turn = v_share and room > v_share)
        into v_places, v_bytes, v_last, v_more
        from (
            select *, number - min(number) over (partition by rank) + 1 as turn from (
                select *, row_number() over () as number from (
                    select job.*, name, room, rank
                    from unnest(v_names, v_rooms, v_head_priorities, v_head_ids)
                        with ordinality as open (name, room, head_priority, head_id, rank),
                        lateral (
                            select ctid as place, octet_length(payload) as bytes from workmesh.jobs
                            where name <> '' and queue = p_queue and lane = 'group_ready'
                                and workmesh.probe("group", name)
                                and priority between coalesce(head_priority, -2147483648)
                                    and coalesce(head_priority, 2147483647)
                                and id <= coalesce(head_id, 9223372036854775807)
                            order by "group", priority desc, id limit least(room, v_share)
                            for no key update skip locked) as job
                    union all
                    select *, '', p_wanted, array_position(v_names, '') from workmesh.pick_from_line(p_queue, v_share)
                    where '' = any (v_names)
                ) as locked
            ) as numbered
            order by turn, rank limit p_wanted
        ) as picked;
        exit when cardinality(v_places) = p_wanted or v_more is not true;
        v_share := least(v_share * 8, p_wanted);
    end loop;

    update workmesh.gates set last_group = coalesce(v_last, v_names[cardinality(v_names)]) where queue = p_queue;
    return query select * from unnest(v_places, v_bytes);
end $$;

-- As `pick_from_groups`, for one claim that will work through its jobs in order. It gets a run of jobs from the head
-- of each group. Of the next few groups in turn, those that have waited longest go first.
create function workmesh.pick_runs(p_queue text, p_wanted int) returns table (place tid, bytes int) language plpgsql as $$
declare
    v_last text := (select last_group from workmesh.gates where queue = p_queue);
    v_choice int := greatest(p_wanted, 16);
    v_names text[];
begin
    select array_agg(name order by (select run_at from workmesh.jobs where id = head_id), head_id),
        (array_agg(name))[count(*)]
    into v_names, v_last
    from (
        select * from workmesh.open_groups(p_queue, v_last, null, 1, v_choice, true)
        union all
        select * from workmesh.open_groups(p_queue, '', v_last, 1, v_choice, true)
        limit v_choice
    ) as open;
    update workmesh.gates set last_group = v_last where queue = p_queue and last_group <> v_last;

    return query
        select job.* from unnest(v_names) as name, lateral (
            select id from (
                select id, bool_and(state = 'ready' and (fence is not null or running.jobs = 0))
                    over (rows unbounded preceding) as is_in_run
                from workmesh.group_running(p_queue, name, 1) as running, lateral (
                    select id, state, fence from workmesh.jobs where queue = p_queue and workmesh.probe("group", name)
                    order by "group", id limit p_wanted) as front
            ) as marked where is_in_run
        ) as run, lateral (
            select ctid, octet_length(payload) from workmesh.jobs where id = run.id and state = 'ready' for no key update
        ) as job
        union all
        select * from workmesh.pick_from_line(p_queue, p_wanted)
        limit p_wanted;
end $$;

-- Locks the queue's gate, and returns how many more jobs its limits let start. It counts in statements after the lock:
-- one that waited for it would still see the counts from before.
create function workmesh.enter_gate(p_queue text, p_settings jsonb) returns bigint language plpgsql as $$
declare
    v_started bigint;
begin
    loop
        select started into v_started from workmesh.gates where queue = p_queue for update;
        exit when found;
        insert into workmesh.gates (queue) values (p_queue) on conflict do nothing;
    end loop;
    if p_settings ? 'rate' then
        with past as (
            delete from workmesh.starts
            where queue = p_queue
                and at <= (select clock_timestamp() - workmesh.seconds((p_settings #> '{rate,per}')::float8))
            returning jobs
        )
        update workmesh.gates set started = started - coalesce((select sum(jobs) from past), 0)
        where queue = p_queue returning started into v_started;
    end if;
    return least(
        (p_settings #> '{rate,limit}')::bigint - v_started,
        case when p_settings ? 'concurrency'
            then (p_settings -> 'concurrency')::bigint - workmesh.count_jobs(p_queue, 'running') end);
end $$;

-- Counts starts against the rate. Returns the seconds until the next may start, if that is not at once.
create function workmesh.record_starts(p_queue text, p_rate jsonb, p_jobs int, p_at timestamptz) returns float8
language plpgsql as $$
declare
    v_started bigint;
begin
    insert into workmesh.starts select p_queue, p_at, p_jobs where p_jobs > 0;
    update workmesh.gates set started = started + p_jobs where queue = p_queue returning started into v_started;
    return case when v_started >= (p_rate -> 'limit')::bigint then (p_rate -> 'per')::float8
        - workmesh.seconds_between((select min(at) from workmesh.starts where queue = p_queue), clock_timestamp()) end;
end $$;

-- The results that a job's claim carries, unless they are too many or too large.
create function workmesh.parent_results(p_id bigint) returns text language plpgsql stable as $$
begin
    return (
        select case when count(*) <= 1000 and max(bytes) <= 1048576 then '[' || string_agg(
            format('{"id":%s,"state":"%s","result":%s}', id, state, coalesce(result, 'null')), ',')
            filter (where bytes <= 1048576) || ']' end
        from (
            select parent.*, sum(coalesce(octet_length(result), 0)) over (rows unbounded preceding) as bytes
            from (select parent_id from workmesh.edges where child_id = p_id order by parent_id limit 1001) as edge,
                lateral (select id, state, result from workmesh.all_jobs where id = parent_id limit 1) as parent
        ) as parents);
end $$;

-- Leases jobs to slots. A slot is a fence, a worker and a lease time (null: the queue's; infinity: it never expires).
-- The first `p_demand` slots belong to claims. The rest fill a buffer, so their leases are `p_hold` longer.
-- With `p_thorough`, coming up short sends the search back to the start, past the cursor.
-- With `p_in_runs`, the slots are one claim's, and it takes runs from ordered groups.
--
-- New jobs without options, and the results of finished ones, can come along to share its commit.
--
-- A row per job, and a last one that holds only `summary`.
create function workmesh.refill(
    p_queue text, p_node bigint, p_fences bigint[], p_workers text[], p_lease_times float8[], p_demand int,
    p_hold float8, p_priorities int[], p_from bigint[], p_below bigint, p_thorough boolean, p_patience float8,
    p_in_runs boolean, p_new_payloads text[], p_done_ids bigint[], p_done_fences bigint[], p_done_results text[]
) returns table (
    job_id bigint, job_fence bigint, job_priority int, job_attempt int, job_payload text, job_checkpoint text,
    job_lease_until timestamptz, job_lease_for float8, job_timeout float8, job_group text, job_attributes text,
    job_parents text, summary text
) language plpgsql as $$
declare
    -- Where a refill's payloads pass this many bytes, it stops.
    c_bytes constant int := 16 * 1024 * 1024;
    v_added bigint[];
    v_accepted boolean[];
    v_settings jsonb;
    v_lease_for float8;
    v_timeout float8;
    v_grouped boolean := false;
    v_gated boolean := false;
    v_rewound boolean := false;
    v_asked int := cardinality(p_fences);
    v_wanted int := 0;
    v_picked int := 0;
    v_places tid[];
    v_bytes bigint;
    v_now timestamptz;
    v_retry_in float8;
begin
    if p_new_payloads is not null then
        v_added := (workmesh.add_jobs(array_fill(p_queue, array[cardinality(p_new_payloads)]), p_new_payloads)).ids;
        p_priorities := p_priorities || 0;
        p_from := p_from || v_added[1];
    end if;
    if p_done_ids is not null then
        select array_agg(accepted) into v_accepted
        from workmesh.settle(p_done_ids, p_done_fences, null, p_done_results, null, null);
    end if;

    v_settings := workmesh.settings(p_queue);
    v_lease_for := v_settings -> 'lease_for';
    v_timeout := v_settings -> 'timeout';
    while v_settings -> 'paused' = 'false' loop
        v_grouped := workmesh.has_ready(p_queue, 'group_ready');
        v_gated := v_grouped or v_settings ?| '{concurrency,rate,group_concurrency}';
        v_wanted := v_asked;
        if v_gated then
            -- The database could not tell a buffered job from a running one, so limits would not hold.
            v_asked := p_demand;
            v_wanted := least(v_asked, workmesh.enter_gate(p_queue, v_settings));
        end if;
        exit when v_wanted <= 0;

        if not v_grouped then
            select count(*), array_agg(place), sum(bytes) into v_picked, v_places, v_bytes
            from workmesh.pick_from_line(p_queue, v_wanted, p_priorities, p_from, p_below);
        elsif p_in_runs then
            select count(*), array_agg(place), sum(bytes) into v_picked, v_places, v_bytes
            from workmesh.pick_runs(p_queue, v_wanted);
        else
            select count(*), array_agg(place), sum(bytes) into v_picked, v_places, v_bytes
            from workmesh.pick_from_groups(p_queue, v_wanted, (v_settings -> 'group_concurrency')::int);
        end if;
        exit when v_picked = v_wanted or v_rewound or not p_thorough;
        v_rewound := true;
        exit when workmesh.promote_due(1000) = 0 and (v_grouped or p_below > 2147483647);
        p_priorities := '{}';
        p_below := 2147483648;
    end loop;

    if v_bytes > c_bytes then
        select array_agg(place) into v_places from (
            select place, sum(bytes) over (rows unbounded preceding) - bytes as bytes_before
            from unnest(v_places) as place, lateral (
                select octet_length(payload) as bytes from workmesh.jobs where ctid = place limit 1) as job
        ) as weighed where bytes_before < c_bytes;
    end if;

    -- A caller that has given up will never hear of these leases.
    v_now := clock_timestamp();
    if v_now > statement_timestamp() + workmesh.seconds(p_patience) then
        perform workmesh.refuse('busy', 'the database took too long over this claim');
    end if;

    if v_places is not null then
        return query
            with leased as (
                update workmesh.jobs as job set
                    state = 'running', lane = workmesh.lane('running', "group"), attempt = attempt + 1,
                    fence = slot.fence, worker = slot.worker,
                    started_at = v_now, lease_end = null, progress = null, lease_for = slot.lease_for,
                    buffered_by = case when slot.buffered then p_node end,
                    timeout_at = slot.since + workmesh.seconds(coalesce(timeout, v_timeout)),
                    lease_until = case when slot.lease_for = 'infinity' then '9999-01-01Z'
                        else slot.since + workmesh.seconds(least(slot.lease_for, coalesce(timeout, v_timeout))) end
                from (
                    select place, fence, worker, coalesce(lease_for, v_lease_for) as lease_for,
                        number > p_demand as buffered,
                        case when number > p_demand then v_now + workmesh.seconds(p_hold) else v_now end as since
                    from unnest(v_places, p_fences[:v_picked], p_workers[:v_picked], p_lease_times[:v_picked])
                        with ordinality as slot (place, fence, worker, lease_for, number)
                ) as slot
                where job.ctid = slot.place
                returning id, job.fence, priority, attempt, payload, checkpoint, lease_until, job.lease_for, timeout,
                    "group", attributes, unmet, greatest(run_at, created_at) as ready_at
            ), summed as (
                select array_agg(id) as ids, min(lease_until) as check_at,
                    sum(workmesh.seconds_between(ready_at, v_now)) as waited
                from leased
            ), ticket as (
                insert into workmesh.tickets select least(check_at, v_now + '1 hour'), p_fences[1], ids from summed
            ), moved as (
                insert into workmesh.moves select p_queue, 'ready', 'running', cardinality(ids), waited from summed
            )
            select id, fence, priority, attempt, payload, checkpoint, lease_until, lease_for,
                coalesce(timeout, v_timeout), "group"::text collate "default", attributes::text,
                case when unmet is not null then workmesh.parent_results(id) end, null::text
            from leased;
    end if;

    if v_gated and v_settings ? 'rate' then
        v_retry_in := workmesh.record_starts(p_queue, v_settings -> 'rate', coalesce(cardinality(v_places), 0), v_now);
    end if;
    summary := json_build_object(
        'settings', v_settings,
        'short', v_picked < v_asked and v_picked = coalesce(cardinality(v_places), 0),
        'exhausted', v_picked < v_wanted and v_picked = coalesce(cardinality(v_places), 0),
        'grouped', v_grouped,
        'gated', v_gated or v_settings -> 'paused' = 'true',
        'rewound', v_rewound,
        'added', v_added,
        'accepted', v_accepted,
        'retry_in', v_retry_in);
    return next;
end $$;

-- Which of these queues have a ready job.
create function workmesh.queues_with_work(p_queues text[]) returns setof text language plpgsql as $$
begin
    return query
        select queue from unnest(p_queues) as queue
        where workmesh.has_ready(queue, 'line') or workmesh.has_ready(queue, 'group_ready');
end $$;

call workmesh.pin_plans('promote_due', 'refill', 'queues_with_work');
