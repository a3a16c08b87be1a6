package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReview(t *testing.T) {
	u := newUser(t)
	names := []string{"edited", "deleted", "both", "dropped", "same", "old/a", "old/b", "kind", ".git/HEAD"}
	for _, name := range names {
		u.write("work/"+name, "one\ntwo\n")
	}
	before := u.fingerprint("work")
	u.boot("--share", "work:/work:review", "-w", "/work")
	assert.Empty(t, u.must("diff", "vm"))
	u.sh(`echo three >>edited
		rm deleted kind
		mkdir kind
		echo guest >both
		echo guest >dropped
		touch same
		mv old new
		ln -s /etc/passwd link
		printf 'x\033[2K\n' >"$(printf 'odd\033name')"
		printf '\0' >binary
		mkdir .git/hooks
		echo evil >.git/hooks/pre-commit
		chmod +x .git/hooks/pre-commit`)

	u.run("the host is untouched, and diff shows all", func(u *user) {
		assert.Equal(u, before, u.fingerprint("work"))
		assert.Contains(u, u.quoll("apply", "--yes", "vm").stderr, "nothing was applied")
		r := u.quoll("diff", "vm")
		assert.Contains(u, r.stdout, "diff --git a/edited b/edited\n--- a/edited\n+++ b/edited\n"+
			"@@ -1,2 +1,3 @@\n one\n two\n+three\n")
		assert.Regexp(u, `b/binary\nnew file mode 100644\nindex \S+\nGIT binary patch\n`, r.stdout)
		assert.Contains(u, r.stdout, "+x\033[2K\n")
		assert.Regexp(u, `added +.git/hooks/pre-commit \(now executable\) +\[! your own tools may run this\]\n`,
			r.stderr)
		assert.Contains(u, r.stderr, "16 changes, 1 that your own tools may run")
		assert.NotContains(u, r.stderr, "\033")
		onTerminal := u.hostSh(".", "NO_COLOR=1 PAGER=cat script -qec '"+quollPath()+" diff vm' /dev/null")
		assert.Contains(u, onTerminal, "Binary files /dev/null and b/binary differ")
		assert.NotContains(u, onTerminal, "\033")
		assert.NotContains(u, r.stderr, "same")

		check := u.program("git", "apply", "--check")
		check.Dir = u.path("work")
		patch := u.must("diff", "vm", "edited", "/work/new", u.path("work/old"), "link", "deleted")
		check.Stdin = strings.NewReader(patch)
		u.succeed(check)
	})
	u.run("only what was shown is applied", func(u *user) {
		assert.Contains(u, u.quoll("apply", "vm").stderr, "no terminal")
		u.sh("echo four >>edited")
		assert.Regexp(u, `(?s)nothing was applied.*modified edited`, u.quoll("apply", "--yes", "vm").stderr)
		assert.Equal(u, before, u.fingerprint("work"))
		u.must("diff", "vm", "edited")
		u.must("apply", "--yes", "vm", "edited")
		assert.Equal(u, "one\ntwo\nthree\nfour\n", u.read("work/edited"))
		assert.FileExists(u, u.path("work/deleted"))
		u.write("work/edited", "the host's again")
		u.eventually("the guest follows the host", func() bool {
			return u.try("cat edited").stdout == "the host's again"
		})
	})
	u.run("what is discarded comes back in the guest", func(u *user) {
		u.must("discard", "vm", "dropped", ".git", "old/a")
		u.eventually("the host's files", func() bool {
			return u.try("cat dropped old/*; ls .git").stdout == "one\ntwo\none\ntwo\nHEAD\n"
		})
	})
	u.run("a conflict is never overwritten, and changes outlive their VM", func(u *user) {
		u.write("work/both", "host\n")
		u.must("stop", "vm")
		assert.Contains(u, u.quoll("rm", "vm").stderr, "quoll diff vm")
		assert.Contains(u, u.quoll("create", "vm").stderr, "await review")
		r := u.quoll("apply", "--yes", "vm")
		assert.Equal(u, 1, r.status)
		assert.Contains(u, r.stderr, "conflict: both: you have both changed it")
		assert.FileExists(u, u.path("work/deleted"))
		u.must("discard", "vm", "both")
		u.must("apply", "--yes", "vm")
		assert.Equal(u, "host\none\ntwo\none\ntwo\n", u.read("work/both")+u.read("work/new/b")+u.read("work/old/a"))
		assert.NoFileExists(u, u.path("work/deleted"))
		assert.NoDirExists(u, u.path("work/.git/hooks"))
		assert.DirExists(u, u.path("work/kind"))
		assert.Contains(u, u.quoll("diff", "vm").stderr, "no VM named vm")
	})
	u.run("run keeps a review's changes, and drops a tmp share's", func(u *user) {
		u.write("scratch/file", "one")
		r := u.quoll("run", "--share", "work:/work:review", "--share", "scratch:/scratch:tmp", "--", "sh", "-ec",
			"echo two >>/scratch/file; cp /scratch/file /work/made; mkdir -m 0 /scratch/shut")
		name := regexp.MustCompile("`quoll diff (.*?)`").FindStringSubmatch(r.stderr)
		require.NotNil(u, name, r.stderr)
		u.requireGoneAlready()
		assert.Equal(u, "one", u.read("scratch/file"))
		u.must("apply", "-y", name[1])
		assert.Equal(u, "onetwo\n", u.read("work/made"))
		left, _ := os.ReadDir(u.path(".local/share/quoll/reviews"))
		assert.Empty(u, left)
	})
}

func TestWritesThatArePutOffAreNeverMissed(t *testing.T) {
	u := newUser(t)
	u.write("work/file", "")
	u.bootWithProbe("--share", "work:/work:review", "-w", "/work")
	const lines = "i=0; while [ $i -lt 1000 ]; do i=$((i+1)); echo $i; done"
	want := u.hostSh(".", lines)

	var requests, roundTrips float64
	counts := u.must("exec", "vm", "probe", "requests", "/work", "1000", lines+" >closed")
	_, err := fmt.Sscanf(regexp.MustCompile(`\(.*\)`).ReplaceAllString(counts, ""),
		"%f FUSE requests , %f round trips", &requests, &roundTrips)
	require.NoError(t, err, counts)
	assert.Less(t, roundTrips, requests/2)

	assert.Equal(t, "3\nabc4\n2\n", u.sh(`exec 3>seen; printf a >&3; printf b >&3; printf c >&3
		stat -c %s seen
		cat seen
		printf d >&3
		ls >/dev/null; wc -c <seen
		printf e >&3
		truncate -s 2 seen
		stat -c %s seen`))

	u.background(u.command("exec", "vm", "sh", "-c", "exec 3>open; "+lines+" >&3; echo ready; sleep 1000"))
	u.crash("fsd")
	u.must("apply", "--yes", "vm")
	assert.Equal(t, want+want+"ab", u.read("work/closed")+u.read("work/open")+u.read("work/seen"))
}
