"""Counts the kernels that each arch can load, and finds those that it needs and cannot."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product

from sparkwheels.audit.binary import Binary
from sparkwheels.audit.families import KernelKind
from sparkwheels.audit.report import Counts, FatbinVerdict, Finding, Library, Loading, total
from sparkwheels.audit.rules import Choice, choose, fits
from sparkwheels.audit.upstream import Family
from sparkwheels.core.platforms import Arch


def is_unloadable(binary: Binary, archs: Sequence[Arch]) -> bool:
    """Say whether a library has kernels, and none of the archs can load any."""
    if binary.loose or not binary.fatbins:
        return False
    return not any(has_kernels_for(binary, arch) for arch in archs)


def has_kernels_for(binary: Binary, arch: Arch) -> bool:
    """Say whether the arch could load any of its kernels, given a new enough driver."""
    return any(image.kernels and fits(image, arch) for image in binary.images())


def count(path: str, binary: Binary, archs: Sequence[Arch], driver: int) -> Library:
    """Count a library's kernels: by image, and by what each arch can do with them."""
    compiled: Counter[str] = Counter()
    images = (image for image in binary.images() if image.kernels)
    for image in sorted(images, key=lambda image: (bool(image.ptx), image.arch)):
        compiled[image.name] += image.kernels
    on = {str(arch): _loading(binary, arch, driver) for arch in archs}
    return Library(path=path, loose=binary.loose, compiled=compiled, on=on)


def findings_of_library(
    path: str, binary: Binary, archs: Sequence[Arch], driver: int, known: Mapping[str, Family]
) -> Iterator[Finding]:
    if is_unloadable(binary, archs):
        images = binary.images()
        families = _titles(known, (kind.family for image in images for kind, _ in image.families))
        yield Finding(
            id=f"unloadable:{path}",
            message=f"{path}{f' ({join(families)})' if families else ''} has no kernel that "
            f"{join([arch.sm for arch in archs], 'or')} can load: it is compiled for "
            f"{join(list(dict.fromkeys(image.name for image in images)))}",
        )
    choices = ((arch, choose(fatbin, arch, driver)) for arch in archs for fatbin in binary.fatbins)
    too_new = [(arch, c) for arch, c in choices if c.verdict == "too_new" and c.image.kernels]
    if ptx := [(arch, choice) for arch, choice in too_new if choice.image.ptx]:
        major, minor = max(choice.image.ptx or (0, 0) for _, choice in ptx)
        message = _too_new_message(path, ptx, f"only as PTX {major}.{minor}", driver, known)
        yield Finding(id=f"ptx-too-new:{path}", message=message)
    if native := [(arch, choice) for arch, choice in too_new if not choice.image.ptx]:
        message = _too_new_message(path, native, "as machine code", driver, known)
        yield Finding(id=f"driver-too-old:{path}", message=message)


def family_findings(
    required: Sequence[str],
    libraries: Sequence[Library],
    archs: Sequence[Arch],
    driver: int,
    known: Mapping[str, Family],
) -> Iterator[Finding]:
    for family in required:
        faults = []
        for arch in archs:
            loadings = (library.on[str(arch)] for library in libraries)
            counts = total(on.families[family] for on in loadings if family in on.families)
            if counts.native or counts.jit:
                continue
            faults.append(
                f"its kernels for {arch.sm} need a newer driver than {driver}"
                if counts.too_new
                else f"no wheel has a kernel of it that {arch.sm} can load"
            )
        if faults:
            message = f"{known[family].title} is required, but {join(faults)}"
            yield Finding(id=f"missing-family:{family}", message=message)


def ptx_findings(
    native: Sequence[str],
    binaries: Sequence[Binary],
    archs: Sequence[Arch],
    driver: int,
    known: Mapping[str, Family],
) -> Iterator[Finding]:
    """Find the families that should be machine code alone, and have PTX."""
    fatbins = [fatbin for binary in binaries for fatbin in binary.fatbins] if native else []
    loaded_as_ptx: set[str] = set()
    with_spare_ptx: set[str] = set()
    for fatbin, arch in product(fatbins, archs):
        choice = choose(fatbin, arch, driver)
        if choice.verdict == "unloadable":
            continue
        families = {family for family, _ in _families(choice, arch)}
        if choice.image.ptx:
            loaded_as_ptx |= families
        # PTX with an `a` suffix fits only this GPU, which loads the machine code instead.
        elif any(image.ptx and image.arch.suffix == "a" and fits(image, arch) for image in fatbin):
            with_spare_ptx |= families
    for family in native:
        if family in loaded_as_ptx:
            fault = "the driver would have to compile some of it from PTX"
        elif family in with_spare_ptx:
            fault = "it also holds PTX that no GPU would use"
        else:
            continue
        message = f"{known[family].title} must be machine code alone, but {fault}"
        yield Finding(id=f"not-native:{family}", message=message)


def stub_findings(
    forbidden: Sequence[str],
    binaries: Sequence[Binary],
    archs: Sequence[Arch],
    known: Mapping[str, Family],
) -> Iterator[Finding]:
    """Find the forbidden families that are present, with no kernel written for any arch."""
    for family in forbidden:
        images = (image for binary in binaries for image in binary.images())
        kinds = {kind for image in images for kind, _ in image.families if kind.family == family}
        if kinds and not any(_is_written_for(kind, arch) for kind in kinds for arch in archs):
            gpus = join([arch.sm for arch in archs], "or")
            message = f"{known[family].title} is compiled in, but was not written for {gpus}"
            yield Finding(id=f"forbidden-family:{family}", message=message)


def join(words: Sequence[str], last: str = "and") -> str:
    """Join words as a sentence does: "a, b and c"."""
    return f" {last} ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def _loading(binary: Binary, arch: Arch, driver: int) -> Loading:
    fatbins: Counter[str] = Counter()
    kernels: Counter[str] = Counter()
    families: defaultdict[str, Counter[str]] = defaultdict(Counter)
    each, drivers = [], []
    for fatbin in binary.fatbins:
        verdict, image, needed = choice = choose(fatbin, arch, driver)
        fatbins[verdict] += 1
        kernels[verdict] += image.kernels
        for family, number in _families(choice, arch):
            families[family][verdict] += number
        names = tuple(other.name for other in fatbin)
        each.append(FatbinVerdict(images=names, verdict=verdict, kernels=image.kernels))
        if needed and image.kernels:
            drivers.append(needed)
    return Loading(
        fatbins=Counts(**fatbins),
        kernels=Counts(**kernels),
        families={family: Counts(**counts) for family, counts in sorted(families.items())},
        driver_needed=max(drivers, default=None),
        each=tuple(each),
    )


def _families(choice: Choice, arch: Arch) -> Iterator[tuple[str, int]]:
    for kind, number in choice.image.families:
        if _is_written_for(kind, arch):
            yield kind.family, number


def _is_written_for(kind: KernelKind, arch: Arch) -> bool:
    return kind.first <= 10 * arch.major + arch.minor < kind.end


def _titles(known: Mapping[str, Family], families: Iterable[str]) -> list[str]:
    present = set(families)
    return [family.title for name, family in known.items() if name in present]


def _too_new_message(
    path: str,
    choices: Sequence[tuple[Arch, Choice]],
    form: str,
    driver: int,
    known: Mapping[str, Family],
) -> str:
    by_arch: Counter[Arch] = Counter()
    for arch, choice in choices:
        by_arch[arch] += choice.image.kernels
    families = (name for arch, choice in choices for name, _ in _families(choice, arch))
    titles = _titles(known, families)
    most = max(by_arch.values())
    heading = f"{join(titles)}: " if titles else ""
    subject = f"1 kernel of {path} reaches" if most == 1 else f"{most:,} kernels of {path} reach"
    gpus = join([arch.sm for arch in by_arch])
    needed = max(choice.driver or 0 for _, choice in choices)
    return f"{heading}{subject} {gpus} {form}, which needs driver {needed} or newer, not {driver}"
