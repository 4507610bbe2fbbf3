import time

from lookalike import terminal


def test_in_a_pipe_a_long_phase_shows_lines_and_a_short_one_nothing(monkeypatch, capfd):
    with terminal.progress_bar() as bar:
        list(bar.track(range(3), description="Short"))
    monkeypatch.setattr(terminal, "_LEAST_SECONDS_BETWEEN_LINES", 0.01)
    shown = ""
    with terminal.progress_bar() as bar:
        bar.add_task("[bold]Long", total=1200, completed=3)
        for _ in range(1000):
            time.sleep(0.01)
            if "\n" in (shown := shown + capfd.readouterr().err):
                break
    assert shown.splitlines()[0] == "[bold]Long: 3 of 1,200"
