package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"time"

	"quoll/e2e/internal/workload"
)

// untilLine measures from the start of an exec to the first line that it prints, or from there to the second.
// So it leaves out the checkpoint that follows a command.
func (b *bench) untilLine(vm, dir, script string, fromFirst bool) measure {
	return func() (float64, error) {
		cmd := b.command(b.quollPath(), "exec", "-n", "-w", dir, vm, "sh", "-ec", script)
		stdout, err := cmd.StdoutPipe()
		began := time.Now()
		if err := errors.Join(err, cmd.Start()); err != nil {
			return 0, err
		}
		lines := bufio.NewScanner(stdout)
		if fromFirst && lines.Scan() {
			began = time.Now()
		}
		lines.Scan()
		took := time.Since(began).Seconds()
		if err := cmd.Wait(); err != nil {
			return 0, fmt.Errorf("%s: %w", script, err)
		}
		return took, nil
	}
}

// inside measures a script by itself, while checkpoints are being watched for.
func (b *bench) inside(vm, dir, before, script string) measure {
	twoLines := fmt.Sprintf("{ %s; sync; } >/dev/null; echo; { %s; } >/dev/null; echo", before, script)
	return b.untilLine(vm, dir, twoLines, true)
}

// untilCommand measures from `quoll start` to the first line of a command.
func (b *bench) untilCommand(vm string, before job) measure {
	return func() (float64, error) {
		start, err := timed(b.quoll("start", vm), before)()
		if err != nil {
			return 0, err
		}
		command, err := b.untilLine(vm, "/", "echo", false)()
		return start + command, err
	}
}

// difference measures what one side takes more than another.
func difference(more, less measure) measure {
	return func() (float64, error) {
		first, firstErr := more()
		second, err := less()
		return first - second, errors.Join(firstErr, err)
	}
}

func (b *bench) clones() error {
	image := b.built + "/agents/node.tar"
	if _, err := os.Stat(image); err != nil {
		b.rows = append(b.rows, row{work: "clone", note: "not run: it needs the image with Node, and so micromamba"})
		return nil //nolint:nilerr // The row says so.
	}
	setUp := sequence(
		b.quoll("image", "import", image, "node"),
		b.quoll("create", "plain", "--image", "node"),
		b.quoll("start", "plain"),
	)
	if err := setUp(); err != nil {
		return err
	}
	var checkpoints []measure
	for _, count := range []int{5_000, 50_000} {
		name := fmt.Sprint("clone", count)
		if err := b.cloneOf(name, count); err != nil {
			return err
		}
		change := b.quoll("exec", "-n", "-w", "/work", name, "sh", "-c", "date +%N >>part0/changed")
		checkpoints = append(checkpoints, timed(change))
		if _, err := checkpoints[len(checkpoints)-1](); err != nil {
			return err
		}
	}
	const vm = "clone5000"
	both := func(work, before, script string) comparison {
		return comparison{
			work: work + " in a clone", target: 1.1, ours: b.inside(vm, "/work", before, script),
			peers: []side{{"the guest's disk", b.inside(vm, "/root/source", before, script)}},
		}
	}
	// npm is a real package of some thousand files, which has its dependencies in it.
	prepare := `cd /work
		find part0 -type f | head -n 1000 | tar -cf /root/tree.tar -T - --transform s,^part0,tree,
		tar -C /usr/local/lib/node_modules -czf /root/npm.tgz npm`
	const unpack = "tar -xf /root/tree.tar"
	if err := b.quoll("exec", "-n", vm, "sh", "-ec", prepare)(); err != nil {
		return err
	}
	err := b.compare(
		comparison{
			work:  "a command and its checkpoint, one file changed of 50000",
			ours:  checkpoints[1],
			peers: []side{{"one of 5000", checkpoints[0]}},
		},
		both("unpack 1000 files", "rm -rf tree", unpack),
		both("delete 1000 files", "test -d tree || "+unpack, "rm -r tree"),
		both("npm install", "rm -rf node_modules package-lock.json; echo {} >package.json",
			"npm install --offline --no-audit --no-fund /root/npm.tgz"),
	)
	return errors.Join(err, b.quoll("stop", "-f", "plain", "clone5000", "clone50000")())
}

// cloneOf times the making of a clone and a return to it, and leaves its VM running with a copy of it in /root/source.
func (b *bench) cloneOf(name string, count int) error {
	if err := workload.CopySources(b.sources, b.path(name), count); err != nil {
		return err
	}
	create := b.quoll("create", name, "--image", "node", "--share", name+":/work:clone")
	exec := func(script string) job { return b.quoll("exec", "-n", name, "sh", "-ec", script) }
	err := sequence(
		b.program("sh", "-ec", `cd $0
			git init -q
			git config gc.auto 0
			echo node_modules >.gitignore
			git add .
			git -c user.name=B -c user.email=b@example.test commit -qm tree
			git gc -q
			git status -s
			cd ..
			tar -cf $0.tar -C $0 .git`, name),
		b.quoll("cp", name+".tar", "plain:/root/source.tar"),
		b.quoll("exec", "-n", "plain", "sh", "-ec",
			"cd /root; rm -rf source; mkdir source; tar -xf source.tar -C source"),
	)()
	if err != nil {
		return err
	}
	plain := b.untilCommand("plain", b.quoll("stop", "plain"))
	files := fmt.Sprint(count, " files")
	err = b.compare(comparison{
		work: "a new clone is ready, " + files, target: 1.5,
		ours: difference(b.untilCommand(name, sequence(b.quoll("rm", "-f", name), create)), plain),
		peers: []side{{
			"git clone in the guest",
			b.inside("plain", "/root", "rm -rf copy; cat source/.git/objects/pack/*", "git clone -q source copy"),
		}},
	})
	if err != nil {
		return err
	}
	const copyInGuest = `git clone -q /work /root/source
		sleep 1
		for dir in /work /root/source; do git -C $dir status -s; done`
	if err := exec(copyInGuest)(); err != nil {
		return err
	}
	status := func(dir string) measure { return b.inside(name, dir, "git status", "git status") }
	return b.compare(
		comparison{
			work:   "warm git status in a clone, " + files,
			target: 1.1,
			ours:   status("/work"),
			peers:  []side{{"the guest's disk", status("/root/source")}},
		},
		comparison{
			work: "what a return to a clone adds, " + files, target: 1,
			ours:  difference(b.untilCommand(name, b.quoll("stop", name)), plain),
			peers: []side{{"a warm git status", status("/root/source")}},
		},
	)
}
