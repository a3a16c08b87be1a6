package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"quoll/internal/testbed/sealed"
)

// requireNothingApplied runs `apply --yes vm`, which must fail and leave the folder "work" as it is.
func (u *user) requireNothingApplied(says string, paths ...string) result {
	u.Helper()
	before := u.fingerprint("work")
	r := u.quoll(append([]string{"apply", "--yes", "vm"}, paths...)...)
	require.NotZero(u, r.status, r.stderr)
	require.Contains(u, r.stderr, says)
	require.Equal(u, before, u.fingerprint("work"))
	return r
}

// inReview runs a subtest with the review of vm empty, once the guest sees what a script has done in "work".
func (u *user) inReview(name, prepare string, test func(*user)) {
	u.run(name, func(u *user) {
		u.must("discard", "vm")
		u.hostSh("work", "chmod -R u+rwX .; find . -mindepth 1 -delete; "+prepare)
		want := u.fingerprint("work")
		u.eventually("the guest sees the host's files", func() bool { return u.try(fingerprint).stdout == want })
		test(u)
	})
}

func TestApplyPassesNothingNewerThanADiff(t *testing.T) {
	u := newUser(t)
	u.hostSh("work", "true")
	u.boot("--share", "work:/work:review", "-w", "/work")
	const hook = "mkdir -p .git/hooks; echo evil >.git/hooks/pre-commit"
	head := func(u *user) { u.hostSh(".", quollPath()+" diff vm 2>/dev/null | head -1") }

	u.inReview("a diff that is cut short still counts", "", func(u *user) {
		u.sh("seq 100000 >long")
		head(u)
		u.sh("echo later >later; " + hook)
		u.requireNothingApplied("added    later")
	})
	u.inReview("what the host's tools run must be shown whole or named", "", func(u *user) {
		u.sh("seq 100000 >.envrc; printf '\\0' >.mcp.json")
		u.requireNothingApplied("have not been shown whole: .envrc, .mcp.json")
		u.requireNothingApplied("have not been shown whole", ".")
		head(u)
		u.requireNothingApplied("have not been shown whole: .envrc")
		u.must("diff", "--stat", "vm")
		u.requireNothingApplied("have not been shown whole: .envrc")
		u.must("diff", "vm")
		u.requireNothingApplied("have not been shown whole: .mcp.json")
		u.must("apply", "--yes", "vm", ".mcp.json")
		u.must("apply", "--yes", "vm")
		assert.Equal(u, "\x00", u.read("work/.mcp.json"))
		assert.FileExists(u, u.path("work/.envrc"))
	})
	u.run("so must all in a share that is a protected folder", func(u *user) {
		u.write(".claude/settings.json", "mine")
		u.must("run", "--name", "root", "--share", ".claude:/claude:review",
			"--", "sh", "-c", "echo evil >/claude/settings.json")
		assert.Contains(u, u.quoll("apply", "--yes", "root").stderr, "have not been shown whole: settings.json")
		assert.Equal(u, "mine", u.read(".claude/settings.json"))
	})
	u.inReview("half of what was shown is not applied", "echo draft >draft", func(u *user) {
		u.sh("mv draft final")
		u.must("diff", "vm")
		u.sh("rm final")
		u.requireNothingApplied("no longer changed: final")
	})
}

func TestApplyKeepsBothSidesWork(t *testing.T) {
	u := newUser(t)
	u.hostSh("work", "true")
	u.boot("--share", "work:/work:review", "-w", "/work")
	const words = "grep '[a-z]' "

	u.inReview("a conflict changes nothing", "echo draft >draft.md; echo old >final.md", func(u *user) {
		u.sh("mv draft.md final.md; echo other >other")
		u.write("work/final.md", "the host's\n")
		assert.Equal(u, 1, u.requireNothingApplied("conflict: final.md: you have both changed it").status)

		u.hostSh("work", "mv final.md mine.md")
		u.requireNothingApplied("conflict: final.md: you have deleted it")
		u.must("apply", "--yes", "vm", "final.md")
		u.must("apply", "--yes", "vm")
		assert.Equal(u, "draft\nthe host's\nother\n", u.hostSh("work", "cat *"))
	})
	u.inReview("text is merged, and the patch is against the base", "seq 100 >long", func(u *user) {
		u.sh("sed -i 10s/.*/guest/ long")
		u.hostSh("work", "sed -i 90s/.*/host/ long; chmod 600 long")
		r := u.quoll("diff", "vm")
		assert.Contains(u, r.stdout, "-10\n+guest\n")
		assert.NotContains(u, r.stdout, "host")
		assert.Contains(u, r.stderr, "modified long (merges with your changes)")
		u.must("apply", "--yes", "vm")
		assert.Equal(u, "guest\nhost\n600\n", u.hostSh("work", words+"long; stat -c %a long"))
		u.eventually("the guest sees the merge", func() bool { return u.try(words+"long").stdout == "guest\nhost\n" })
	})
	writes := []string{
		"cat /new >long", "cp /new tmp; mv tmp long", "mv long long~; cat /new >long; rm long~",
		"rm long; cp /new long", "dd if=/new of=long conv=notrunc",
	}
	for _, write := range writes {
		u.inReview("an edit between the guest's read and its "+write, "seq 100 >long", func(u *user) {
			u.sh("sed 10s/.*/longer-guest/ long >/new")
			u.hostSh("work", "sed -i 90s/.*/host/ long")
			u.eventually("the guest could see the edit", func() bool {
				return u.try("stat -c %s long").stdout == "294\n"
			})
			u.sh(write)
			u.must("apply", "--yes", "vm")
			assert.Equal(u, "longer-guest\nhost\n", u.hostSh("work", words+"long"))
		})
	}
	setUp := "printf '\\0old' >binary; touch empty; echo old >deleted"
	u.inReview("such an edit is a conflict if it cannot be merged", setUp, func(u *user) {
		u.sh("cat binary empty deleted")
		u.hostSh("work", "printf '\\0host' >binary; echo host | tee empty >deleted")
		u.must("stop", "vm")
		u.must("start", "vm")
		u.sh("printf '\\0guest' >binary; echo guest >empty; rm deleted")
		assert.Regexp(u, `(?s)conflict: binary.*conflict: deleted.*conflict: empty`,
			u.requireNothingApplied("conflict").stderr)
	})
	setUp = "echo old | tee seen >appended"
	u.inReview("an edit that the guest has read, or only adds to, is the base", setUp, func(u *user) {
		u.sh("cat seen appended")
		u.hostSh("work", "echo host >seen; echo host >>appended")
		u.eventually("the guest reads the edit", func() bool {
			return u.try("cat seen; stat -c %s appended").stdout == "host\n9\n"
		})
		u.sh("echo guest >seen; echo guest >>appended")
		u.must("apply", "--yes", "vm")
		assert.Equal(u, "guest\nold\nhost\nguest\n", u.hostSh("work", "cat seen appended"))
	})
	u.inReview("an edit during the apply is kept", "head -c 100M /dev/zero >large; echo old >small", func(u *user) {
		u.sh("echo guest >large; echo guest >small")
		apply := u.command("apply", "--yes", "vm")
		require.NoError(u, apply.Start())
		// Once there is a draft, the host's file is about to be hashed for the last time.
		for deadline := time.Now().Add(timeout); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
			drafts, _ := filepath.Glob(u.path("work/.quoll-apply-*"))
			if len(drafts) > 0 || u.read("work/small") != "old\n" {
				break
			}
		}
		time.Sleep(100 * time.Millisecond)
		u.hostSh("work", "printf host | dd of=large conv=notrunc 2>/dev/null")
		applied := statusOf(apply) == 0
		assert.Equal(u, "host", u.hostSh("work", "head -c 4 large"))
		assert.Equal(u, applied, u.read("work/small") == "guest\n")
	})
	u.inReview("a file that is open for writing is not replaced", "echo old | tee log >other", func(u *user) {
		u.sh("echo guest | tee log >other")
		log, err := os.OpenFile(u.path("work/log"), os.O_WRONLY|os.O_APPEND, 0)
		require.NoError(u, err)
		u.requireNothingApplied("log open for writing")
		require.NoError(u, log.Close())
		u.must("apply", "--yes", "vm")
	})
	setUp = "mkdir folder shut; echo old | tee file >shut/file; chmod 555 shut"
	u.inReview("modes and extended attributes", setUp, func(u *user) {
		require.NoError(u, unix.Setxattr(u.path("work/file"), "user.note", []byte("mine"), 0))
		u.sh("chmod 700 folder; echo new >file; echo new >shut/file; mkdir made; touch made/file; chmod 500 made")
		assert.Contains(u, u.quoll("diff", "vm").stderr, "modified folder/ (now mode 700)")
		u.must("apply", "--yes", "vm")
		assert.Equal(u, "700\n555\n500\nnew\nnew\n",
			u.hostSh("work", "stat -c %a folder shut made; cat file shut/file"))
		value := make([]byte, 4)
		_, err := unix.Getxattr(u.path("work/file"), "user.note", value)
		require.NoError(u, err)
		assert.Equal(u, "mine", string(value))
	})
	setUp = "mkdir a b; echo old | tee a/old >b/old"
	u.inReview("a folder keeps the files that only the host has, and stays deleted by the host", setUp, func(u *user) {
		u.sh("rm -r a; echo new >b/old")
		u.write("work/a/mine", "mine\n")
		u.must("apply", "--yes", "vm")
		u.hostSh("work", "rm -r b")
		u.must("apply", "--yes", "vm")
		assert.Equal(u, "a\na/mine\n", u.hostSh("work", "find *"))
	})
}

func TestAFullDiskStopsAnApplyWhole(t *testing.T) {
	u := newUser(t)
	h := smallHost{u, filepath.Join(sandbox, sealed.SmallDisk)}
	work := filepath.Join(h.disk, "work")
	require.NoError(t, os.Mkdir(work, 0o755))
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(work)) })
	t.Cleanup(h.makeRoom)
	require.NoError(t, os.Symlink(work, u.path("work")))
	u.hostSh("work", "seq 200000 >draft")
	u.must("run", "--name", "vm", "--share", "work:/work:review",
		"--", "sh", "-ec", "cd /work; mv draft final; seq 200000 >>final")
	h.leaveFree(64 << 10)
	r := u.requireNothingApplied("no space left on device")
	assert.NotContains(t, r.stderr, "conflict")
	h.makeRoom()
	u.must("apply", "--yes", "vm")
	assert.Equal(t, "final\n200000\n", u.hostSh("work", "ls -A; tail -1 final"))
}

func TestLayersAreBounded(t *testing.T) {
	h := newSmallHost(t)
	u := h.user
	u.hostSh("work", "mkdir ../scratch")
	u.boot("--disk", "16M", "--share", "work:/work:review", "--share", "scratch:/scratch:tmp")
	fill := func(file string, mib int) result {
		return u.try(fmt.Sprintf("dd if=/dev/zero of=%s bs=1M count=%d", file, mib))
	}
	require.Zero(t, fill("/work/kept", 10).status)
	assert.Contains(t, fill("/scratch/file", 10).stderr, "No space left")
	held := u.parseInt(strings.Fields(u.hostSh(h.disk, "du -sck state/reviews state/vms/vm/tmp | tail -1"))[0])
	assert.LessOrEqual(t, held, int64(16<<10))

	u.sh("rm /scratch/file")
	u.eventually("what is deleted makes room", func() bool {
		return u.try(`for i in 1 2 3 4 5; do head -c 4194304 /dev/zero >/scratch/file || exit; done
			rm /scratch/file`).status == 0
	})

	_, reserve := h.free()
	h.leaveFree(reserve + 3<<20)
	assert.Contains(t, fill("/scratch/file", 5).stderr, "No space left")
	free, _ := h.free()
	assert.GreaterOrEqual(t, free, reserve-1<<20)
	h.makeRoom()
	u.must("apply", "--yes", "vm")
	assert.Len(t, u.read("work/kept"), 10<<20)
}

func TestKillingAnApplyOfFilesAndCommits(t *testing.T) {
	u := newGitUser(t)
	u.hostSh("app", crashProject)
	u.hostSh("notes", "seq 100 >merged; echo draft >draft; mkdir private")
	u.must("run", "--name", "vm", "--image", "debian", "--cpus", "1", "--share", "app:/work:review",
		"--share", "notes:/notes:review", "-w", "/work",
		"-e", "EMAIL=agent@example.test", "-e", "GIT_AUTHOR_NAME=Agent", "-e", "GIT_COMMITTER_NAME=Agent",
		"--", "sh", "-ec", crashWork+"; cd /notes; mv draft final; sed -i 1s/.*/agent/ merged; chmod 700 private")
	u.hostSh("notes", "sed -i 100s/.*/user/ merged")
	u.must("diff", "vm")
	u.hostSh(".", "mkdir saved; cp -a app notes .local/share/quoll/clones .local/share/quoll/reviews saved")
	restore := func() {
		u.hostSh(".", `rm -rf app notes .local/share/quoll/clones .local/share/quoll/reviews
			cp -a saved/app saved/notes .
			cp -a saved/clones saved/reviews .local/share/quoll`)
	}
	look := func() string {
		return u.repositoryState("app") + u.fingerprint("notes") + u.hostSh("notes", "stat -c %a private")
	}
	args, old, checks := []string{"apply", "--yes", "vm"}, look(), 0
	var done string
	changes, took := u.measureCommand(args, func() {
		done = look()
		restore()
	})
	require.NotEqual(t, old, done)
	for cut := range u.killPoints(args, changes, took, 20, 6) {
		u.eventually("its helpers have ended", func() bool { return len(otherProcesses()) == 0 })
		u.must("ls")
		if now := look(); now != done {
			require.Equal(t, old, now, cut)
			u.must(args...)
		} else if r := u.quoll(args...); r.status != 0 { // It clears up, if the review is still there.
			require.Contains(t, r.stderr, "no VM named vm", cut)
		}
		require.Equal(t, done, look(), cut)
		require.NoDirExists(t, u.path(".local/share/quoll/reviews/vm"), cut)
		checks++
		restore()
	}
	t.Log(checks, "checks")
}
