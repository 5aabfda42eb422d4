"""Decides who administers the console, and who may see and decide on whose held calls."""

from tidegate.auth.oauth.browser_sessions import SessionUser
from tidegate.config.guard import SELF, ApprovalAction
from tidegate.core.principal import OWNER, person_of
from tidegate.runtime.runtime import Runtime


def is_admin(runtime: Runtime, session_user: SessionUser) -> bool:
    """Whether the user is in `auth.admins`, or is the owner. Only someone who can run commands signs in as that."""
    admins = runtime.config.admins or ()
    return session_user.person == OWNER or not _principal_tags(runtime, session_user).isdisjoint(admins)


def permitted_actions(runtime: Runtime, session_user: SessionUser, user: str) -> set[ApprovalAction]:
    """Return what the signed-in user may do about the held calls of `user`."""
    if session_user.person == OWNER:
        return set(ApprovalAction)
    config, tags = runtime.config, _principal_tags(runtime, session_user)
    tags |= {SELF} if session_user.person == person_of(user) else set()
    default_approvers = {SELF, *(config.admins or ())}
    return {act for act in ApprovalAction if not tags.isdisjoint(config.guard.approvers.get(act, default_approvers))}


def may_see(runtime: Runtime, session_user: SessionUser, user: str) -> bool:
    """Whether the signed-in user may see the held calls, taint and allowances of `user`."""
    return session_user.person == person_of(user) or may_see_others(runtime, session_user)


def may_see_others(runtime: Runtime, session_user: SessionUser) -> bool:
    """Whether the user may see other people's held calls, taint and allowances."""
    tags, approvers = _principal_tags(runtime, session_user), runtime.config.guard.approvers.values()
    return is_admin(runtime, session_user) or not all(map(tags.isdisjoint, approvers))


def _principal_tags(runtime: Runtime, session_user: SessionUser) -> set[str]:
    tags = runtime.directory.with_groups(session_user.principal).tags
    return tags - {f"client:{session_user.principal.client}"}
