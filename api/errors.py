"""Every failure as `{"error": code, "reason": sentence}`. Routes raise ApiError."""

from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any, TypeAlias

import structlog
from litestar import Request, Response
from litestar.exceptions import HTTPException, ValidationException

from ledger.errors import ClockJumped, MissingKey, StorageError, TooOld
from ledger.text import clean
from projections.answers.directory import BadCursor
from projections.rules.urls import BadUrl
from projections.store.view import NotReady

MAX_REASON_CHARS = 500
RETRY_UNAVAILABLE_S = 5

AnyRequest: TypeAlias = Request[Any, Any, Any]

_CODES = {400: "invalid_request", 413: "payload_too_large"}
log = structlog.get_logger()


class ApiError(Exception):
    """`fields` are added to the body."""

    def __init__(
        self,
        status: int,
        error: str,
        reason: str,
        *,
        headers: Mapping[str, str] | None = None,
        **fields: object,
    ) -> None:
        super().__init__(reason)
        self.status = status
        self.error = error
        self.reason = clean(reason, MAX_REASON_CHARS)
        self.headers = dict(headers or {})
        self.body = {"error": error, "reason": self.reason, **fields}


ErrorPage: TypeAlias = Callable[[AnyRequest, ApiError], Response[Any]]


def not_found(reason: str) -> ApiError:
    return ApiError(404, "not_found", reason)


def invalid_request(reason: str) -> ApiError:
    return ApiError(400, "invalid_request", reason)


def render_error(
    request: AnyRequest, raised: Exception, page: ErrorPage | None = None
) -> Response[Any]:
    error = as_api_error(request, raised)
    of_a_page = (handler := request.scope.get("route_handler")) and handler.opt.get("page")
    if page and (of_a_page or is_browsing(request)):
        return page(request, error)
    return Response(
        error.body, status_code=error.status, headers=error.headers, media_type="application/json"
    )


def is_browsing(request: AnyRequest) -> bool:
    accepted = request.headers.get("accept", "")
    return "text/html" in accepted and not request.scope["path"].startswith("/api/")


def as_api_error(request: AnyRequest, error: Exception) -> ApiError:
    route = request.scope.get("path_template")  # never the path, which can hold what was asked
    retry = {"Retry-After": str(RETRY_UNAVAILABLE_S)}
    match error:
        case ApiError():
            return error
        case BadUrl() | BadCursor():
            return invalid_request(str(error))
        case ValidationException(extra=list(problems)) if problems:
            return invalid_request(" ".join(map(_naming_its_field, problems)))
        case HTTPException(status_code=404):
            path = clean(request.scope["path"], MAX_REASON_CHARS)
            return ApiError(404, "not_found", "Nothing is served at this path.", path=path)
        case HTTPException(status_code=status) if status < 500:
            code = _CODES.get(status) or HTTPStatus(status).name.lower()
            return ApiError(status, code, error.detail, headers=error.headers)
        case NotReady():
            return ApiError(503, "not_ready", str(error), headers=retry)
        case StorageError() | ClockJumped() | TooOld():
            # The message names files and the operator's remedy, so only the log gets it.
            log.error("request.unavailable", route=route, reason=str(error))
            reason = "The service cannot use its storage. Try again shortly."
            return ApiError(503, "unavailable", reason, headers=retry)
        case MissingKey():
            log.error("request.unavailable", route=route, reason=str(error))
            reason = "The service lacks a signing key. Try again shortly."
            return ApiError(503, "unavailable", reason, headers=retry)
    # Where Litestar wraps a fault, its message can quote the query string.
    cause = (error.__cause__ or error) if isinstance(error, HTTPException) else error
    log.error("request.failed", route=route, kind=type(error).__name__, exc_info=cause)
    return ApiError(500, "internal_error", "The service failed. The fault is in its log.")


def _naming_its_field(problem: Mapping[str, str]) -> str:
    name = problem.get("key", "body").removesuffix("_")  # as Python makes us spell `from`
    return f"{name}: {problem.get('message', 'invalid').rstrip('.')}."
