"""Two tenants with keys, at default settings."""

RED, BLUE = ({"Authorization": f"Bearer key-{name}"} for name in ("red", "blue"))


def red_and_blue(red=None, blue=None, **usual):
    return {"env": {"RED": "key-red", "BLUE": "key-blue"}, "tenants": {**usual, "overrides": {
        "red": {"keys_env": "RED", **(red or {})}, "blue": {"keys_env": "BLUE", **(blue or {})}}}}


def usage_of(router, tenant, *names):
    """These counts of a tenant that has used one model, or None before its first request is booked."""
    rows = router.control(f"/v1/usage?tenant={tenant}").json["usage"]
    return [rows[0][name] for name in names] if rows else None
