"""Signs people out, forgets them, and disconnects their accounts at servers."""

from tidegate.admin.actions.context import AdminContext
from tidegate.auth.identity import people
from tidegate.auth.identity.directory import Directory, release_name
from tidegate.auth.identity.vault import AccountKey, Vault
from tidegate.core.errors import UserError
from tidegate.core.principal import fold_case, is_valid_name


async def sign_out(admin: AdminContext, user: str | None, client: str | None) -> int:
    """End the tokens and browser sessions of one user, or with None of everybody. Returns the number of grants.

    With `client`, only that user's tokens for that app end.
    """
    async with admin.database.write() as connection:
        if user is None:
            ended = await people.sign_out_all(connection)
        else:
            ended = await people.sign_out(connection, fold_case(user), client)
    admin.record_later("people.sign_out", of=user or "*", app=client, grants=ended)
    return ended


async def forget_person(admin: AdminContext, user: str) -> None:
    """Free a name for someone else, who inherits none of its tokens, stored keys and accounts."""
    async with admin.database.write() as connection:
        await people.forget(connection, person := fold_case(user))
        await release_name(connection, person)
    admin.record_later("people.forget", of=user)


async def disconnect_account(admin: AdminContext, account: AccountKey) -> None:
    """Remove a stored credential. The gateway's record of a server's issuer stays."""
    vault = Vault(admin.database, admin.secret)
    if not account.person and "issuer" in (await vault.get(account) or {}):
        return  # It limits where the config's client secret may be sent.
    await vault.put(account, None)
    admin.record_later("account.disconnect", of=account.person, server=account.server)


async def is_deactivated(admin: AdminContext, user: str) -> bool:
    """Whether the directory has deactivated or removed a user."""
    async with admin.database.read() as connection:
        await (directory := Directory()).load_changes(connection, -1)
    return directory.is_deactivated(user)


def parse_person(user: str) -> str:
    """Check a user's name, and fold its case."""
    if not is_valid_name(user):
        raise UserError("That is no user's name.")
    return fold_case(user)
