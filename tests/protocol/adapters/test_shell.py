import shlex
import time
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from protocol.adapters.shell import classify_command
from protocol.records import Action

COMMANDS = {
    "search": r"""
        grep pytest setup.cfg
        grep -rn "sed -i" . | head -20
        rg 'npm test' --glob '*.md' 2>/dev/null
        find . -name 'test_*.py'
        ls -la tests/
        git grep -n pytest
        git -C repo ls-files | wc -l
        find . -name '*.py' | xargs grep -l unittest
        find . -type f -exec grep -l pytest {} +
        grep -c '>' notes.txt
        grep -A 3 pytest tox.ini | head -n 5
        ls | sed -e 's/a/b/' -e 's/c/d/'
        ls | awk -F , '{print $1}'
    """,
    "read": r"""
        cat pytest.ini
        sed -n '1,20p' tests/test_calc.py
        sed 's/-i/x/' notes.txt
        head -n 50 run_tests.sh
        tail -f server.log
        git diff HEAD~1 -- tests/
        git --no-pager log --oneline -5
        git -c core.pager=cat show HEAD
        jq .scripts.test package.json
        wc -l < calc.py
        nl -ba calc.py | sed -n 1,40p
        cat calc.py > /dev/null
    """,
    "edit": r"""
        sed -i 's/a/b/' calc.py
        sed -i.bak -e 's/pytest/nose/' tox.ini
        sed -E --in-place 's/a/b/' calc.py
        perl -pi -e 's/a/b/' calc.py
        echo pytest >> requirements.txt
        printf 'x' | tee calc.py
        touch tests/__init__.py
        mv old.py new.py
        rm -rf build
        git apply fix.patch
        git checkout -- calc.py
        patch -p1 -i fix.patch
        ruff format .
        ruff check --fix .
        black calc.py
        npx prettier --write src
        gofmt -w main.go
        cargo fmt
        go fmt ./...
        python -c "open('calc.py', 'w').write('x')"
        node -e "fs.writeFileSync('a.js', 'x')"
    """,
    "verify": r"""
        pytest
        pytest -q tests/test_calc.py::test_add 2>&1 | tail -20
        pytest > /tmp/out.txt
        python -m unittest
        python3.11 -m unittest discover -s tests
        python -W error -m pytest
        python -X dev -W error -m pytest
        python tests/test_calc.py
        python -u -W ignore test_calc.py
        python manage.py test
        .venv/bin/pytest -x
        PYTHONPATH=src pytest
        env CI=1 timeout 60 pytest
        timeout -k 5 60s pytest
        timeout -s KILL 60 pytest
        make -s -k test
        conda run -n test pytest
        time pytest
        cd app && pytest
        source .venv/bin/activate && pytest
        (cd app; pytest)
        uv run --with pytest pytest -q
        uv run python -m pytest
        poetry run mypy .
        coverage run -m pytest
        npm test
        npm run test:unit -- --watch=false
        npm --prefix web run lint
        pnpm --filter web test
        yarn jest
        npx -y vitest run
        npx tsc --noEmit
        node --test
        node calc.test.js
        go test ./...
        cargo +nightly test --all
        cargo clippy
        cargo fmt --check
        make -C build -j 4 test
        mvn -q clean verify
        ./gradlew test
        xcodebuild -scheme App test
        ./gradlew :app:test
        bundle exec rspec
        dotnet test
        ./run_tests.sh
        bash scripts/test.sh
        bash -euo pipefail -c pytest
        ruff check .
        ruff format --check .
        black --check .
        for f in a b; do pytest $f; done
        if pytest; then echo ok; fi
        out=$(pytest -q)
        mise run test
        mise exec go@1.24 -- go test ./...
    """,
    "exec": r"""
        echo pytest
        echo "run pytest; sed -i x y > z"
        pip install pytest
        python -m pip install -U pytest
        uv add --dev pytest
        npm install jest
        npm run dev
        pytest --version
        which pytest
        command -v pytest
        git commit -m "make test pass"
        python calc.py
        python calc.py -m pytest
        python -c "print(open('calc.py').read())"
        python contest.py
        make install
        git checkout -b fix
        go run main.go
        test -f calc.py
        curl -s http://localhost:8000/test
        # pytest
    """,
}
SINGLE = [(line.strip(), action) for action, lines in COMMANDS.items() for line in lines.strip().splitlines()]
SINGLE += [
    ("curl -sSLo data.json https://host/data", "edit"),
    ("curl -o /dev/null https://host/", "exec"),
    ("python -c \"book.save('out.xlsx')\"", "edit"),
    ("cat data.json | prettify | head", "read"),
]
LONG_FILE = "if a < b or c | d: print('x', (1, 2))\n" * 10_000


@pytest.mark.parametrize(("command", "action"), SINGLE)
def test_a_command_is_classed_by_its_program_however_it_is_wrapped(command, action):
    for wrapped in (command, f"/bin/bash -lc {shlex.quote(command)}"):
        assert classify_command(wrapped) == (action,)


@pytest.mark.parametrize(
    ("command", "steps"),
    [
        ("sed -i s/a/b/ calc.py && pytest", "edit verify"),
        ("pytest; sed -i s/a/b/ calc.py", "verify edit"),
        ("grep -l x *.py | xargs sed -i s/x/y/", "search edit"),
        ("cat > test_calc.py <<'EOF'\npytest\nrm -rf x\nEOF", "edit"),
        ("cat <<EOF > calc.py\nx = 1\nEOF\npython -m unittest", "edit verify"),
        ("python - <<'PY'\nfrom pathlib import Path\nPath('a').write_text('b')\nPY", "edit"),
        ("pytest \\\n  -q\r\n", "verify"),
        ("pytest > results.txt", "verify edit"),
        pytest.param(f"cat > calc.py <<'EOF'\n{LONG_FILE}EOF\npytest", "edit verify", id="a long file"),
        pytest.param(f"python - <<EOF\n{LONG_FILE}open('a', 'w')\nEOF\npytest", "edit verify", id="a long script"),
    ],
)
def test_steps_come_in_order(command, steps):
    for wrapped in (command, f"bash -c {shlex.quote(command)}"):
        assert classify_command(wrapped) == tuple(steps.split())


@given(st.sampled_from(SINGLE), st.sampled_from(SINGLE))
def test_a_quoted_command_is_not_run(outer, inner):
    assert classify_command(f"echo {shlex.quote(inner[0])}\n{outer[0]}") == (outer[1],)


WORDS = sorted({word for command, _ in SINGLE for word in command.split()} | {*"\n\0\\\ud800`(){}<>&", "<<E", "$(("})


@given(st.lists(st.sampled_from(WORDS) | st.text(max_size=3)), st.sampled_from([" ", ""]))
def test_any_text_gets_a_class(words, gap):
    steps = classify_command(gap.join(words))
    assert steps and set(steps) <= set(get_args(Action))


@pytest.mark.parametrize("piece", ["env ", "find -exec ", "cat a|", "ls && ", "<", "echo $(", "cat <<A\n", "`a "])
def test_a_flood_of_syntax_neither_overflows_the_stack_nor_holds_the_daemon(piece):
    started = time.thread_time()
    assert classify_command(piece * 100_000)
    assert time.thread_time() - started < 10  # Without the limits, some of these take minutes.


def test_a_file_that_is_piped_into_a_program_is_read():
    assert classify_command("cat schema.sql | psql") == ("read", "exec")


@pytest.mark.parametrize("command", ["./gradlew build -x test", "mvn verify -DskipTests"])
def test_a_build_that_skips_its_tests_verifies_nothing(command):
    assert classify_command(command) == ("exec",)
