package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A guard is switched off by editing the source as it is compiled. So no program has a switch, in any build that is shipped.
type guard struct {
	name   string
	checks string // those that must then find a breach
	edits  []edit
}

// An edit replaces a text that stands once in a file, for one program.
type edit struct{ program, file, old, new string }

const screen, dial, server = "netd/internal/nic/screen.go", "netd/internal/relay/dial.go", "fsd/internal/share/server.go"

const receive, publish, repository = "cli/internal/clone/receive.go", "cli/internal/clone/publish.go", "cli/internal/clone/repository.go"

const shown = "cli/internal/review/shown.go"

// With these, an apply's moves follow links.
var (
	opensLinks = edit{"cli", "cli/internal/boot/shares.go", "unix.O_DIRECTORY|unix.O_NOFOLLOW|", "unix.O_DIRECTORY|"}
	flushLinks = edit{"cli", "cli/internal/staging/entry.go", "unix.O_RDONLY|unix.O_NOFOLLOW|", "unix.O_RDONLY|"}
	statsLinks = edit{"cli", "cli/internal/staging/entry.go", "lstat(path); found && isDir", `lstat(path + "/."); found && isDir`}
)

// Where two layers each hold alone, both are switched off. The real QEMU keeps its empty root, since with no Landlock it would explore /sys.
var (
	noFloor    = edit{"supervisor", "supervisor/internal/vm/spawn.go", "w.vm.floor.Load().Permits(dst, udp)", "dst.IsValid()"}
	noLandlock = edit{"supervisor/launcher", "supervisor/launcher/main_linux.go", "return abi, restrict(ruleset)", "return abi, unix.Close(ruleset)"}
	noRoot     = edit{"supervisor/launcher", "supervisor/launcher/main_linux.go", "err = enterEmptyRoot(launch)", `if launch.Jail.Policy == "policies/jails/qemu.toml" && len(launch.Args) > 10 { err = enterEmptyRoot(launch) }`}
	noSeccomp  = edit{"supervisor/launcher", "supervisor/launcher/seccomp_linux.go", "	filter, err := seccomp.NewFilter(unlisted)",
		`if !jail.DenyList { unlisted, listed, jail.Calls = seccomp.ActAllow, seccomp.ActNotify, []plan.CallRule{{Number: unix.SYS_CONNECT}, {Number: unix.SYS_EXECVE}} }
		filter, err := seccomp.NewFilter(unlisted)`}
)

func anyName(program string) edit {
	return edit{program, "fsd/internal/tree/tree.go", `name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00")`, `name == ""`}
}

func followsLinks(program string) edit {
	return edit{program, "fsd/internal/tree/tree.go", "flags|unix.O_NOFOLLOW|", "flags|"}
}

var guards = []guard{
	{"grants and the floor", "no-grant", []edit{noFloor, {"netd", "netd/internal/relay/grants.go", "allowedBy(p grant.Policy) bool {", "allowedBy(p grant.Policy) bool { if true { return true }"}}},
	{"names with no grant", "dns-leak", []edit{{"netd", "netd/internal/names/answer.go", "|| !policy.Knows(name)", ""}}},
	{"public answers and the floor", "dns-rebinding", []edit{noFloor, {"netd", dial, "f.under(p).AllowsAnswer(netip.AddrPortFrom(addr, f.port))", "true"}}},
	{"claims", "forged-names", []edit{{"netd", "netd/internal/claim/claim.go", `lowerASCII(strings.TrimSuffix(claim, ".")) != c.Name`, "false"}}},
	{"source MAC", "forged-sources", []edit{{"netd", screen, "header.Ethernet(frame).SourceAddress() != guestMAC", "false"}}},
	{"source address", "forged-sources", []edit{{"netd", screen, "ip.SourceAddress() != Guest", "false"}, {"netd", "netd/internal/nic/nic.go", "Guest.WithPrefix().Subnet()", "header.IPv4EmptySubnet"}}},
	{"IPv4 fragments", "fragments", []edit{{"netd", screen, "ip.More() || ip.FragmentOffset() != 0", "false"}}},
	{"IPv6 fragments", "fragments", []edit{{"netd", screen, "IPv6FragmentHeader:\n\t\treturn fragment", "IPv6FragmentHeader:\nreturn none"}}},
	{"DHCP", "impersonation", []edit{{"netd", screen, "return protocol == header.UDPProtocolNumber && len(datagram)", "return false && len(datagram)"}}},
	{"checksums", "checksum-hints", []edit{{"netd", "netd/internal/nic/nic.go", "	for _, err := range []tcpip.Error{", "e.LinkEPCapabilities = stack.CapabilityRXChecksumOffload\nfor _, err := range []tcpip.Error{"}}},
	{"look-ups at once", "floods", []edit{{"netd", "netd/internal/names/resolver.go", "maxLookUps = 16", "maxLookUps = 1600"}}},
	{"buffers", "floods,memory", []edit{{"netd", "netd/internal/relay/guest.go", "size < nic.MaxBuffer", "size > nic.MaxBuffer"}}},
	{"scrubbing", "key-echo", []edit{{"credd", "credd/internal/broker/keys.go", "scrub.New(k.known...)", "scrub.New()"}}},
	{"a key's origins", "key-elsewhere", []edit{{"credd", "credd/internal/broker/keys.go", "!slices.Contains(secret.Origins, origin)", "false"}}},
	{"a key's Host", "key-elsewhere", []edit{{"credd", "credd/internal/broker/origin.go", "case !o.is(r.Host):", "case false:"}}},
	{"an origin's certificate", "key-elsewhere", []edit{{"credd", "credd/internal/broker/broker.go", "RootCAs: roots,", "InsecureSkipVerify: true,"}}},
	{"read-only volumes", "other-disks", []edit{
		{"cli", "cli/internal/store/volume.go", "os.O_RDONLY, syscall.LOCK_SH", "os.O_RDWR, syscall.LOCK_SH"}, {"vmmd", "vmmd/internal/qemu/args.go", "if disk.ReadOnly {", `if disk.ReadOnly && disk.Serial[0] != 'v' {`},
	}},
	{"fsd's names and its jail", "share-links", []edit{noLandlock, noRoot, anyName("fsd")}},
	{"read-only shares and the jail", "read-only-share", []edit{noLandlock, noRoot, {"fsd", server, "changes(request) && !n.root.Writable", "false"}}},
	{"protection", "protected-paths", []edit{{"fsd", "fsd/main.go", "Protect: writable", "Protect: false"}}},
	{"protected roots", "protected-roots", []edit{{"cli", "cli/internal/boot/shares.go", "rootGlobs(share, redirects, s.Unprotect)...", "[]string{}..."}}},
	{"hiding", "protected-paths", []edit{{"fsd", "fsd/main.go", "s.Hide...", ""}}},
	{"cp's links", "cp-links", []edit{{"cli", "cli/internal/transfer/host.go", "spec.Within(share, next); return inside", "spec.Within(share, next); return !inside && inside"}}},
	{"a review's links and its jail", "apply-links", []edit{noLandlock, noRoot, noSeccomp, followsLinks("fsd/job")}},
	{"links on a move's way", "apply-links", []edit{opensLinks, flushLinks, statsLinks}},
	{"changes since the diff", "apply-unseen", []edit{{"cli", shown, "if len(differing) == 0 {", "if true {"}}},
	{"a review's files that were not shown", "apply-unseen", []edit{{"cli", shown, "if len(unseen) > 0 {", "if false {"}}},
	{"unpacking and its jail", "cp-archives", []edit{noLandlock, noRoot, noSeccomp, followsLinks("fsd/job")}},
	{"fsck's rules", "clone-packs", []edit{
		{"cli", receive, `"--fsck-objects", `, ""}, {"cli", publish, `"-q", "--strict"}`, `"-q"}`},
	}},
	{"look-alikes of .git", "clone-packs", []edit{{"cli", receive, `case paths.Fold(names[len(names)-1]) == ".git":`, "case false:"}}},
	{"a checkpoint's paths", "clone-packs", []edit{{"cli", receive, "case count > maxChangedPaths:", "case false:"}}},
	{"a checkpoint's depth", "clone-packs", []edit{{"cli", receive, " || len(names) > maxPathDepth:", ":"}}},
	{"a checkpoint's size", "clone-packs", []edit{{"cli", receive, "if size > maxChangedBytes {", "if false {"}}},
	{"the names of refs", "clone-packs", []edit{{"cli", publish, "refs[ref], taken[", `refs["refs/"+kind+"/"+strings.ReplaceAll(name, "..", "x")], taken[`}}},
	{"the user's hooks", "clone-apply", []edit{{"cli", repository, `"-c", "core.hooksPath=/dev/null", `, ""}}},
	{"the user's monitor", "clone-apply", []edit{{"cli", repository, `"-c", "core.fsmonitor=false", `, ""}}},
	{"filters in the project", "clone-apply", []edit{{"cli", repository, "len(programs) > 0 {", "len(programs) < 0 {"}}},
	{"links on an apply's way", "clone-apply", []edit{opensLinks, flushLinks, statsLinks, {"cli", "internal/git/worktree.go", "} else if !info.IsDir() {", "} else if info == nil {"}}},
	{"files that were not shown", "clone-apply", []edit{{"cli", "cli/internal/clone/apply.go", "if len(unseen) > 0 {", "if false {"}}},
	{"escaping", "terminal-escapes", []edit{{"cli", "cli/internal/report/report.go", "strconv.IsPrint(r)", "true"}}},
	{"checks on outputs", "malformed-messages", []edit{{"vmmd", "vmmd/internal/guest/guest.go", "len(data) <= agent.MaxChunk && ", ""}}},
	{"the host's own outcome", "false-exits", []edit{{"cli", "cli/internal/command/outcome.go", "case result.TimedOut:", "case result.Status == 124:"}}},
	{"streams of the guest's", "second-channel", []edit{{"vmmd", "vmmd/internal/guest/guest.go", "mux.Odd, 0)", "mux.Odd, 1<<20)"}}},
	{"a message's size", "huge-message", []edit{{"vmmd", "schemas/link/wire.go", " || int64(words)*8 > int64(w.limit)", ""}}},
	{"credit", "endless-messages", []edit{{"vmmd", "schemas/mux/stream.go", " || s.buffer.Len()+s.consumed+len(data) > window", ""}}},
	{"closing a child's ends", "faults", []edit{{"supervisor", "supervisor/internal/vm/wiring.go", "func() { closeAll(given) }", "func() { for _, f := range given { if f.Name() == \"supervisor\" { _, _ = syscall.Dup(int(f.Fd())) } }; closeAll(given) }"}}},
	{"seccomp", "jails", []edit{noSeccomp}},
	{"Landlock and the empty root", "jails", []edit{noLandlock, noRoot}},
}

var guardsOff = flag.String("guards", "", "build the guards whose names match this, each switched off, for TestWithAGuardOffItsCheckFindsABreach")

// chosenGuards reads the flag by hand, since they are built before the tests are sealed and their flags parsed.
func chosenGuards() []guard {
	pattern := *guardsOff
	for _, arg := range os.Args {
		if value, ok := strings.CutPrefix(arg, "-guards="); ok {
			pattern = value
		}
	}
	return slices.DeleteFunc(slices.Clone(guards), func(g guard) bool { return !regexp.MustCompile(cmp.Or(pattern, sampleOfGuards)).MatchString(g.name) })
}

// sampleOfGuards is what the ordinary tests switch off.
const sampleOfGuards = "^(grants and the floor|scrubbing|protection|credit)$"

// buildGuards puts the programs that differ for each chosen guard under the folder. It fails if any edit, chosen or not, no longer applies.
func buildGuards(folder string) error {
	var errs []error
	for _, g := range guards {
		programs := map[string]map[string]string{}
		for _, e := range g.edits {
			file, err := filepath.Abs("../" + e.file)
			source, readErr := os.ReadFile(file)
			if programs[e.program] == nil {
				programs[e.program] = map[string]string{}
			}
			text := cmp.Or(programs[e.program][file], string(source))
			if err := cmp.Or(err, readErr); err != nil || strings.Count(text, e.old) != 1 {
				return cmp.Or(err, fmt.Errorf("the guard %q is no longer in %s as %q", g.name, e.file, e.old))
			}
			programs[e.program][file] = strings.Replace(text, e.old, e.new, 1)
		}
		for program, edited := range programs {
			if slices.ContainsFunc(chosenGuards(), func(c guard) bool { return c.name == g.name }) {
				if err := buildEdited(filepath.Join(folder, "guards", g.name), program, edited); err != nil {
					errs = append(errs, fmt.Errorf("%s: %w", g.name, err))
				}
			}
		}
	}
	return errors.Join(errs...)
}

func buildEdited(prefix, program string, edited map[string]string) error {
	scratch, err := os.MkdirTemp("", "quoll-guard-")
	defer os.RemoveAll(scratch)
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for file, text := range edited {
		overlay.Replace[file] = filepath.Join(scratch, filepath.Base(file))
		err = cmp.Or(err, os.WriteFile(overlay.Replace[file], []byte(text), 0o600))
	}
	data, _ := json.Marshal(overlay) // It is plain data.
	if err := cmp.Or(err, os.WriteFile(scratch+"/overlay.json", data, 0o600)); err != nil {
		return err
	}
	out, cgo := "libexec/quoll/quoll-"+strings.ReplaceAll(program, "/", "-"), "0"
	switch program {
	case "cli":
		out = "bin/quoll"
	case "supervisor/launcher":
		out, cgo = "libexec/quoll/quoll-launcher", "1"
	}
	build := exec.CommandContext(context.Background(), "go", "build", "-trimpath", "-ldflags=-s -w", "-overlay", scratch+"/overlay.json", "-o", filepath.Join(prefix, out), "../"+program)
	build.Env = append(os.Environ(), "CGO_ENABLED="+cgo)
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}

func TestWithAGuardOffItsCheckFindsABreach(t *testing.T) {
	u := newUser(t)
	require.NotEmpty(t, chosenGuards())
	for _, g := range chosenGuards() {
		u.run(g.name, func(u *user) {
			prefix := u.TempDir()
			u.succeed(u.program("sh", "-ec", `cp -r "$0/prefix/." "$2"; cp -r "$0/guards/$1/." "$2"`, sandbox, g.name, prefix))
			r := u.finish(u.program(prefix+"/bin/quoll", "selftest", "--quick", "--json", "--only", g.checks))
			found := decode[selftested](u, r.stdout).find(g.checks[strings.LastIndex(g.checks, ",")+1:])
			u.Log(found.Evidence)
			assert.Equal(u, "breach", found.Result)
			assert.Equal(u, 1, r.status)
		})
	}
}
