"""The command `tuner doctor`. `tuner.commands.doctor` examines the machine, and this prints the findings."""

from tuner.cli.options import Json
from tuner.cli.output import finish, open_console


def doctor(*, as_json: Json = False) -> None:
    """Report versions, the GPU, and what is missing."""
    from tuner.cli.tables import plain_table
    from tuner.commands.doctor import examine

    findings = examine()
    table = plain_table("", "", "")
    for finding in findings:
        absent = "missing" if finding.required else "-"
        table.add_row(finding.name, finding.found or absent, finding.cure)
    open_console(as_json).print(table, soft_wrap=False)
    has_all_required = all(finding.found for finding in findings if finding.required)
    finish({"findings": findings}, as_json, succeeded=has_all_required)
