"""For schemathesis: a request that rightly waits for minutes would look like a hang."""

import schemathesis


@schemathesis.hook
def before_call(ctx, case, kwargs):
    for part in (case.body, case.query):
        if isinstance(part, dict) and "wait" in part:
            part["wait"] = 0
