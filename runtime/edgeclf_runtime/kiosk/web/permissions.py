"""The role that each route needs. A route that is not listed here needs the manager's."""

from enum import IntEnum

from starlette.routing import compile_path


class Role(IntEnum):
    ANONYMOUS = 0
    VOLUNTEER = 1
    MANAGER = 2


ROLE_BY_ROUTE = {
    ("GET", "/api/screen"): Role.VOLUNTEER,
    ("GET", "/api/frame"): Role.VOLUNTEER,
    ("POST", "/api/frame"): Role.VOLUNTEER,
    ("GET", "/"): Role.VOLUNTEER,
    ("POST", "/api/empty"): Role.VOLUNTEER,
    ("POST", "/api/screen/undo"): Role.VOLUNTEER,
    # Item ids are random, and a volunteer is sent only those that the screen shows.
    ("POST", "/api/items/{id}/label"): Role.VOLUNTEER,
    ("GET", "/api/items/{id}/picture"): Role.VOLUNTEER,
    ("GET", "/metrics"): Role.VOLUNTEER,
    ("GET", "/api/access"): Role.VOLUNTEER,
    ("POST", "/api/unlock"): Role.VOLUNTEER,
    ("POST", "/api/lock"): Role.VOLUNTEER,
    ("POST", "/api/pin/recover"): Role.VOLUNTEER,
    ("GET", "/static/{path:path}"): Role.ANONYMOUS,
    ("GET", "/healthz"): Role.ANONYMOUS,
    ("GET", "/login"): Role.ANONYMOUS,
    ("POST", "/api/login"): Role.ANONYMOUS,
    ("POST", "/api/join"): Role.ANONYMOUS,
}
_RULES = [(method, compile_path(path)[0], role) for (method, path), role in ROLE_BY_ROUTE.items()]


def get_required_role(method: str, path: str) -> Role:
    for rule_method, pattern, role in _RULES:
        if rule_method == method and pattern.fullmatch(path):
            return role
    return Role.MANAGER
