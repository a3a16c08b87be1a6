package e2e

import (
	"flag"
	"fmt"
	"hash/crc32"
	"io/fs"
	"iter"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/testbed/crash"
)

var crashSeed = flag.Uint64("crash-seed", 1, "chooses the sample of crash checks, and their times")

var (
	// transientFile matches files that mean nothing once their command or VM has ended.
	transientFile = regexp.MustCompile(`(\.lock|/log|/output|/session\.json|/control\.sock|/shown\.json)$`)
	scratchDir    = regexp.MustCompile(`^\.(scratch|quoll)-`)
	// varyingField matches the fields that differ each time that a command is run.
	varyingField = regexp.MustCompile(`"(id|created|imported|added|set)": ".*"`)
)

// describeFiles describes every file under some folders, and any scratch folder.
func describeFiles(u *user, folders ...string) map[string]string {
	found := map[string]string{}
	for _, folder := range folders {
		_ = filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || transientFile.MatchString(path) || entry.IsDir() && !scratchDir.MatchString(entry.Name()) {
				return nil //nolint:nilerr // A folder that is absent holds nothing.
			}
			target, _ := os.Readlink(path)
			data, _ := os.ReadFile(path)
			switch {
			case entry.Name() == "disk.img":
				status := u.finish(u.program("/sbin/e2fsck", "-fn", path)).status
				found[path] = fmt.Sprint(len(data), " bytes, and e2fsck says ", status)
			case strings.HasSuffix(path, ".img"):
				found[path] = fmt.Sprint(len(data), " bytes with the sum ", crc32.ChecksumIEEE(data))
			default:
				found[path] = target + varyingField.ReplaceAllString(string(data), "")
			}
			return nil
		})
	}
	return found
}

// killPoints yields ways to kill a command that makes so many changes in so much time: before each
// change and at so many random times, or else a sample.
func (u *user) killPoints(args []string, changes int, took time.Duration, random, sample int) iter.Seq[string] {
	rng := rand.New(rand.NewPCG(*crashSeed, uint64(crc32.ChecksumIEEE([]byte(u.Name())))))
	points := rng.Perm(changes)
	if !*thorough {
		points, random = points[:min(changes, sample)], (sample+1)/2
	}
	return func(yield func(string) bool) {
		for _, point := range points {
			_, _, err := crash.Run(u.command(args...), point+1)
			require.NoError(u, err)
			if !yield(fmt.Sprint("killed before change ", point+1, " of ", changes)) {
				return
			}
		}
		for range random {
			cmd, after := u.command(args...), time.Duration(rng.Int64N(int64(took)))
			require.NoError(u, cmd.Start())
			time.Sleep(after)
			_ = cmd.Process.Kill() // It may have ended.
			statusOf(cmd)
			if !yield(fmt.Sprint("killed after ", after)) {
				return
			}
		}
	}
}

// measureCommand runs a command twice, to count its changes and to time it, and calls reset after each.
func (u *user) measureCommand(args []string, reset func()) (changes int, took time.Duration) {
	changes, status, err := crash.Run(u.command(args...), 0)
	require.NoError(u, err)
	require.Zero(u, status)
	require.NotZero(u, changes)
	reset()
	began := time.Now()
	u.must(args...)
	took = time.Since(began)
	reset()
	return changes, took
}

// fakeKernel passes for one that has every driver built in.
func fakeKernel(release string) string {
	return "\x7fELF Linux version " + release + " (test) virtio-mmio virtio_console " +
		"virtio_blk virtio_net EXT4-fs overlayfs: fuseblk"
}

func TestKillingCommandsThatStore(t *testing.T) {
	u := newUser(t)
	ref := u.registry("").push("app", u.tinyImage("amd64", "app"))
	for _, name := range []string{"one", "two"} {
		u.write(name+"/etc/motd", name)
		u.succeed(u.program("tar", "-C", name, "-cf", name+".tar", "."))
		u.write(name+".kernel", fakeKernel(fmt.Sprint("1.", len(u.imageDisks()), name)))
	}
	u.write("work/edited", "old")
	u.write("work/deleted", "old")
	u.must("run", "--name", "reviewed", "--share", "work:/work:review",
		"--", "sh", "-c", "cd /work; echo new >edited; echo new >added; rm deleted")
	u.must("diff", "reviewed")
	for _, line := range []string{
		"image import one.tar used", "image import two.tar spare", "volume create data --size 16M",
		"volume create spare --size 16M", "kernel import one.kernel",
		"secret set KEY --command hostname", "create vm --disk 16M --image used --volume data:/data --allow old.test",
		"create served --disk 16M --image used", "service install served",
	} {
		u.must(strings.Fields(line)...)
	}
	u.write("two/etc/motd", "three")
	u.succeed(u.program("tar", "-C", "two", "-cf", "three.tar", "."))
	u.succeed(u.program("sh", "-ec", "mkdir saved; cp -a .local .config work saved"))
	look := func() map[string]string {
		return describeFiles(u, u.path(".local/share"), u.path(".config"), u.path("work"))
	}
	restore := func() {
		u.succeed(u.program("sh", "-ec", "rm -rf .local .config work; cp -a saved/.local saved/.config saved/work ."))
	}
	old, checks := look(), 0

	// These change several things, each whole or not at all, and finish when they are run again.
	stepwise := []string{
		"service install vm", "service uninstall served", "rm served", "apply --yes reviewed",
		"discard reviewed edited added",
	}
	for _, line := range append([]string{
		"create new --disk 16M", "create new --disk 16M --image used --volume spare:/data", "rm vm",
		"update vm --cpus 1 --unvolume data -p 80",
		"allow vm new.test", "revoke vm old.test", "secret set NEW --command pwd", "secret set KEY --command pwd",
		"secret rm KEY",
		"image import three.tar new", "image import three.tar spare", "image import three.tar used",
		"image pull " + ref, "image rm spare", "image prune --all",
		"volume create new --size 16M", "volume rm spare", "kernel import two.kernel", "kernel rm", "discard reviewed",
	}, stepwise...) {
		u.run(strings.ReplaceAll(line, ref, "REF"), func(u *user) {
			args := strings.Fields(line)
			var done map[string]string
			changes, took := u.measureCommand(args, func() {
				done = look()
				restore()
			})
			require.NotEqual(u, old, done)
			for cut := range u.killPoints(args, changes, took, 45, 3) {
				u.eventually("its helpers have ended", func() bool {
					return slices.Equal(otherProcesses(), []string{"docker-registry"})
				})
				require.Equal(u, result{stdout: u.must("ls")}, u.quoll("ls"), cut)
				switch now := look(); {
				case maps.Equal(now, done):
				case slices.Contains(stepwise, line):
					for path, is := range now {
						temporary := strings.Contains(path, "/reviews/") || strings.Contains(path, "/.quoll-apply-")
						assert.True(u, is == old[path] || is == done[path] || temporary, "%s: %s", cut, path)
					}
					u.must(args...)
				default:
					require.Equal(u, old, now, cut)
					u.must(args...)
				}
				require.Equal(u, done, look(), cut)
				checks++
				restore()
			}
		})
	}
	t.Log(checks, "checks")
}

func TestCuttingOffCommandsThatBoot(t *testing.T) {
	u := newUser(t)
	port := int(u.freePort())
	u.storeSecret("KEY", "made-up-key")
	u.must("volume", "create", "data", "--size", "16M")
	flags := []string{"--memory", "256M", "--cpus", "1", "--disk", "64M", "--volume", "data:/data", "--"}
	u.boot(append(flags, webServer...)...)
	u.sh("echo kept | tee /data/file >/file")
	u.write("out/file", "old")
	running := func(u *user) {
		u.must("start", "vm")
		require.Equal(u, "kept\nkept\n", u.sh("cat /file /data/file"))
		require.Len(u, decode[[]vmStatus](u, u.must("ls", "--json")), 1)
		require.Len(u, otherProcesses(), 6)
	}
	stopped := func(u *user) {
		running(u)
		u.must("stop", "vm")
	}
	// settled waits for a VM of the killed command's own to go.
	settled := func(u *user) {
		u.eventually("nothing is left", func() bool {
			return len(otherProcesses()) == 0 && len(decode[[]vmStatus](u, u.must("ls", "--json"))) == 1
		})
		entries, _ := os.ReadDir(u.path(".local/share/quoll/vms"))
		require.Len(u, entries, 1)
	}
	change := fmt.Sprintf("update vm -p %d:80 --secret KEY@api.test", port)
	checks := 0
	for _, c := range []struct {
		line string
		// check judges the state, and then makes it the old one.
		check func(*user)
	}{
		{change, func(u *user) {
			u.must(strings.Fields(change)...)
			require.Equal(u, "well", get(port))
			require.Contains(u, u.sh("echo $KEY"), "placeholder")
			u.must("update", "vm", "--unpublish", "80", "--unsecret", "KEY")
			require.Contains(u, get(port), "refused")
		}},
		{"cp vm:/file out", func(u *user) {
			u.eventually("its helpers have ended", func() bool { return len(otherProcesses()) == 6 })
			copied, _ := os.ReadFile(u.path("out/file"))
			require.Contains(u, []string{"old", "kept\n"}, string(copied))
			u.must("cp", "vm:/file", "out")
			require.Equal(u, map[string]string{u.path("out/file"): "kept\n"}, describeFiles(u, u.path("out")))
			u.write("out/file", "old")
		}},
		{"stop vm", running},
		{"start vm", stopped},
		{"image commit vm made", func(u *user) {
			settled(u)
			u.quoll("image", "rm", "made")
			require.Len(u, u.imageDisks(), 1)
		}},
		{"run --memory 256M --cpus 1 --volume data:/data -- cat /data/file", settled},
	} {
		u.run(strings.Fields(c.line)[0], func(u *user) {
			if c.line == "start vm" {
				u.must("stop", "vm")
			}
			changes, took := u.measureCommand(strings.Fields(c.line), func() { c.check(u) })
			// A commit's later changes are all alike: they pass the tarball on.
			for cut := range u.killPoints(strings.Fields(c.line), min(changes, 70), took, 8, 1) {
				u.Log(cut)
				c.check(u)
				checks++
			}
		})
	}
	running(u)
	t.Log(checks, "checks")
}

func TestCommandsAtOnce(t *testing.T) {
	u := newUser(t)
	u.write("root/etc/motd", "text")
	u.succeed(u.program("tar", "-C", "root", "-cf", "root.tar", "."))
	u.must("create", "vm", "--disk", "16M")
	var working sync.WaitGroup
	var made atomic.Int32
	for i := range 6 {
		working.Go(func() {
			if u.quoll("create", "contested", "--disk", "16M").status == 0 {
				made.Add(1)
			}
			for _, line := range []string{
				"image import root.tar N", "update vm -e N=1", "create N --image N --disk 16M", "image rm N",
				"allow vm N.test", "volume create N --size 16M", "ls",
			} {
				r := u.quoll(strings.Fields(strings.ReplaceAll(line, "N", fmt.Sprint("n", i)))...)
				assert.Zero(t, r.status, r.stderr)
			}
		})
	}
	working.Wait()
	assert.EqualValues(t, 1, made.Load())
	settings := decode[struct{ Settings struct{ Env, Allow []string } }](u, u.must("inspect", "--json", "vm")).Settings
	assert.Len(t, append(settings.Env, settings.Allow...), 12)
	assert.Len(t, u.imageDisks(), 2)
	lines := u.events("vm")
	require.Len(t, lines, 12)
	for i, line := range lines {
		assert.EqualValues(t, i+1, line.Sequence)
	}
}
