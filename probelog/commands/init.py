from probelog.deployment import create_deployment
from probelog.settings import FILE_NAME
from probelog.settings.template import initial_settings
from probelog.terminal import DEFAULT_DATA, Data, Flag, Json, report


async def init(
    *, origin: str, offline: Flag = False, data: Data = DEFAULT_DATA, json: Json = False
) -> None:
    """Begin a ledger: keys, entry 0 and a settings file.

    Parameters
    ----------
    origin
        The log's name for ever, such as probelog.example/log.
    offline
        Name no outside service in the settings.
    """
    created = await create_deployment(data, origin, initial_settings(offline=offline))
    report(
        {"data": str(data), "origin": origin, "vkey": created.log_key},
        f"Began the ledger {origin} in {data}.\n"
        f"Give auditors this key: {created.log_key}\n"
        f"Back up {data / 'keys'}, look over {data / FILE_NAME}, then run `probelog serve`.",
        json=json,
    )
