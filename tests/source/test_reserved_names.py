from clexplore import Kernel


def test_no_macro_of_the_users_clashes_with_generated_code(device):
    names = "d size x unused ticks unit start always_inline clexplore_groups clexplore_group_id"
    names += " clexplore_probe clexplore_answers clexplore_stamps clexplore_end CLEXPLORE_START"
    source = """#ifdef d
    typedef struct { int value; } Cell;
    #endif
    kernel void k(global Cell *cells) { cells[get_group_id(0) * 4 + get_local_id(0)].value = d; }"""
    defined = "".join(f"#define {name} 3\n" for name in names.split()[2:])
    built = Kernel(defined + source, device=device, defines={"d": 3, "size": 4})
    for options in ({"slice_ms": 5}, {"inspect": "timeline"}):
        run = built.run({}, 64, 4, out="cells", repeat=1, **options)
        assert (run.outputs["cells"]["value"] == 3).all()
    assert not run.timeline.unavailable
