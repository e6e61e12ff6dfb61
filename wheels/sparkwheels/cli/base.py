from sparkwheels.cli.command import DEFAULT_PROFILE, Outcome, command
from sparkwheels.util.errors import BadInput


@command("image.base")
def base(profile: str = DEFAULT_PROFILE, engine: str = "auto", platform: str = "") -> Outcome:
    """Pull the profile's base image, and build on it in place of a bootstrapped one."""
    from sparkwheels import engines
    from sparkwheels.engines import base_image
    from sparkwheels.workflows.project import Project

    project = Project.open(profile, engine, platform)
    if project.base == base_image.BOOTSTRAP:
        hint = "Take `image` out of its [base] table to use the default."
        raise BadInput(f"{project.file} asks for a bootstrapped Debian 13", hint)
    program = engines.container_program(engine)
    base_image.pull(program, project.cpu, project.base)
    text = f"{program} now builds on {project.base}."
    return Outcome({"engine": program, "base": project.base}, [text])
