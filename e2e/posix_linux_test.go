package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
)

// fingerprint is a script that describes the tree in the working folder.
const fingerprint = `find . ! -type d | sort | while read f; do stat -c '%n %a %s' $f; readlink $f || md5sum <$f; done
	find . -type d | sort`

func (u *user) fingerprint(folder string) string {
	return u.succeed(u.program("sh", "-ec", "cd "+folder+"; "+fingerprint))
}

func TestAShareBehavesLikeALocalFolder(t *testing.T) {
	u := newUser(t)
	for _, share := range []string{"work", "review"} {
		for _, name := range []string{"a/a/a", "a/a/b", "a/b", "a/c/d", "b/a", "b/b/c", "c"} {
			u.write(share+"/model/"+name, strings.Repeat(name, 1000))
		}
	}
	t.Cleanup(func() { u.hostSh(".", "chmod -R u+rwx .") })
	u.bootWithProbe("--share", "work:/work:rw", "--share", "review:/review:review")

	for _, share := range []string{"work", "review"} {
		u.run("random operations in "+share, func(u *user) {
			before := u.fingerprint(share + "/model")
			u.sh(fmt.Sprintf(`rm -rf /local
				cp -a /%s/model /local
				for seed in 1 2; do probe model /%[1]s/model /local $seed 700; done`, share))
			want := u.sh("cd /local; " + fingerprint)
			assert.Equal(u, want, u.sh("cd /"+share+"/model; "+fingerprint))
			if share == "review" {
				assert.Equal(u, before, u.fingerprint("review/model"))
				u.must("apply", "--yes", "vm")
			}
			assert.Equal(u, want, u.fingerprint(share+"/model"))
		})
	}
	for _, share := range []string{"work", "review"} {
		u.run("random calls by several users in "+share, func(u *user) {
			for seed := range rounds(4, 60) {
				both := fmt.Sprintf("/%[1]s/users%[2]d /%[1]s%[2]d", share, seed)
				u.sh(fmt.Sprintf("mkdir -m 777 %[1]s; probe users %[1]s %[2]d 400", both, seed))
			}
		})
	}
	u.run("go-fuse's POSIX suite", func(u *user) {
		said := u.try("mkdir /work/posix /review/posix; probe posix /work/posix; probe posix /review/posix").stdout
		var others []string
		results := regexp.MustCompile(`(?m)^--- (\w+): (\w+)`).FindAllStringSubmatch(said, -1)
		for _, result := range results {
			if result[1] != "PASS" {
				others = append(others, result[2])
			}
		}
		assert.Len(u, results, 2*32)
		// docs/files.md has the reason.
		assert.Equal(u, []string{"FcntlFlockLocksFile", "FcntlFlockLocksFile"}, others, said)
	})
	u.run("a file that has lost its name", func(u *user) {
		assert.Equal(u, "mapped -rw------- 6\n", u.sh("probe unlinked /work/reused"))
		assert.Equal(u, "new", u.read("work/reused"))
	})
	u.run("locks hold until their holder dies", func(u *user) {
		holder := u.command("exec", "vm", "probe", "lock", "/work/locked", "hold")
		u.background(holder)
		assert.Equal(u, "resource temporarily unavailable resource temporarily unavailable\n",
			u.sh("echo 3 >/proc/sys/vm/drop_caches; probe lock /work/locked"))
		u.kill(holder.Process.Pid, syscall.SIGTERM)
		statusOf(holder)
		assert.Equal(u, "<nil> <nil>\n", u.sh("probe lock /work/locked"))
	})
	u.run("32 workers write, link, rename and run", func(u *user) {
		u.sh("mkdir /work/churn; probe churn /work/churn")
		assert.Equal(u, u.fingerprint("work/churn"), u.sh("cd /work/churn; "+fingerprint))
		const inodes = "stat -c %i.%h 7 7.other | uniq -c"
		assert.Regexp(u, `^ *2 \d+\.2\n$`, u.sh("cd /work/churn; "+inodes))
		assert.Regexp(u, `^ *2 \d+\.2\n$`, u.succeed(u.program("sh", "-c", "cd work/churn; "+inodes)))
	})
	u.run("links of every kind are unpacked", func(u *user) {
		u.sh(`mkdir /links
			cd /links
			ln -s ../x relative
			ln -s /etc/passwd absolute
			ln -s nothing dangling
			tar -c -C / links | tar -x -C /work`)
		assert.Equal(u, u.sh("cd /links; "+fingerprint), u.fingerprint("work/links"))
	})
}
