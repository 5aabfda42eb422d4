"""Decides who administers the console, and who may see and decide on whose held calls."""

from tidegate.auth.oauth.browser_sessions import SessionUser
from tidegate.config.guard import SELF, ApprovalAction
from tidegate.core.principal import OWNER, person_of
from tidegate.runtime.runtime import Runtime
from tidegate.security.approvals.choices import DENY, Choice
from tidegate.security.approvals.store import Approval, ApprovalState


def is_admin(runtime: Runtime, session_user: SessionUser) -> bool:
    """Whether the user is in `auth.admins`, or is the owner. Only someone who can run commands signs in as that."""
    admins = runtime.config.admins or ()
    return session_user.person == OWNER or not _principal_tags(runtime, session_user).isdisjoint(admins)


def permitted_actions(runtime: Runtime, session_user: SessionUser, user: str) -> set[ApprovalAction]:
    """Return what the signed-in user may do about the held calls of `user`."""
    if session_user.person == OWNER:
        return set(ApprovalAction)
    tags = _principal_tags(runtime, session_user)
    tags |= {SELF} if session_user.person == person_of(user) else set()
    return {action for action in ApprovalAction if not tags.isdisjoint(_approver_tags(runtime, action))}


def may_decide(runtime: Runtime, session_user: SessionUser, user: str) -> bool:
    """Whether the signed-in user may at least deny the held calls of `user`. Anyone may deny their own."""
    is_own = session_user.person == person_of(user)
    return is_own or ApprovalAction.APPROVE in permitted_actions(runtime, session_user, user)


def may_choose(runtime: Runtime, session_user: SessionUser, approval: Approval, choice: Choice) -> bool:
    if choice.id == DENY:
        return may_decide(runtime, session_user, approval.taint_key.person)
    return choice.actions <= permitted_actions(runtime, session_user, approval.taint_key.person)


def may_undo(runtime: Runtime, session_user: SessionUser, approval: Approval) -> bool:
    """Whether the user may take a decision back. Only the owner may lift another's denial of their own call."""
    viewer, user = session_user.person, approval.taint_key.person
    if approval.summary.is_relabelled:
        return is_admin(runtime, session_user)
    if approval.state is ApprovalState.DENIED and viewer == person_of(user) != OWNER:
        return person_of(approval.decided_by or "") == viewer
    return may_decide(runtime, session_user, user)


def approvers_for(runtime: Runtime, session_user: SessionUser, approval: Approval, choice: Choice) -> list[str]:
    """Say in words who has the permission that the signed-in user lacks for a choice."""
    lacking = choice.actions - permitted_actions(runtime, session_user, approval.taint_key.person)
    tags = sorted(_approver_tags(runtime, min(lacking, key=list(ApprovalAction).index)))
    words = {SELF: approval.taint_key.person}
    named = [words.get(tag) or tag.removeprefix("user:").replace("group:", "the group ", 1) for tag in tags]
    return [*dict.fromkeys(named), "whoever runs the gateway"]


def may_see(runtime: Runtime, session_user: SessionUser, user: str) -> bool:
    """Whether the signed-in user may see the held calls, taint and allowances of `user`."""
    return session_user.person == person_of(user) or may_see_others(runtime, session_user)


def may_see_others(runtime: Runtime, session_user: SessionUser) -> bool:
    """Whether the user may see other people's held calls, taint and allowances."""
    tags, approvers = _principal_tags(runtime, session_user), runtime.config.guard.approvers.values()
    return is_admin(runtime, session_user) or not all(map(tags.isdisjoint, approvers))


def _approver_tags(runtime: Runtime, action: ApprovalAction) -> frozenset[str]:
    return runtime.config.guard.approvers.get(action, frozenset({SELF, *(runtime.config.admins or ())}))


def _principal_tags(runtime: Runtime, session_user: SessionUser) -> set[str]:
    tags = runtime.directory.with_groups(session_user.principal).tags
    return tags - {f"client:{session_user.principal.client}"}
