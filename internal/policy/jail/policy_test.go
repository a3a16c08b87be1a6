package jail

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/schemas/plan"
)

// neverGranted is what no edit may ever allow a jailed process, with any arguments.
const neverGranted = `
	execve execveat fork vfork clone3 unshare setns seccomp personality
	ptrace process_vm_readv process_vm_writev process_madvise pidfd_open pidfd_getfd pidfd_send_signal kcmp
	kill tkill rt_sigqueueinfo rt_tgsigqueueinfo setrlimit setpriority sched_setaffinity
	connect bind listen accept accept4 sendto sendmsg sendmmsg socketpair dup dup2 dup3
	io_uring_setup io_uring_enter io_uring_register bpf perf_event_open userfaultfd keyctl add_key request_key
	mount umount2 pivot_root chroot open_tree move_mount fsopen fsmount mount_setattr open_by_handle_at
	open creat openat2 truncate chmod fchmodat fchmodat2 chown fchown lchown fchownat utime utimes futimesat
	setxattr lsetxattr fsetxattr setxattrat removexattr lremovexattr removexattrat file_setattr mknod mknodat
	shmget shmat msgget semget mq_open capset setuid setresuid init_module finit_module kexec_load`

// onlyWith are the calls that may be allowed only within these conditions, one of which must hold.
var onlyWith = map[string][]string{
	"clone":      {"arg0 & CLONE_THREAD|CLONE_FILES|CLONE_NAMESPACES == CLONE_THREAD|CLONE_FILES"},
	"tgkill":     {"arg0 == $pid"},
	"prlimit64":  {"arg2 == 0"},
	"socket":     {"arg0 == AF_UNIX or AF_INET or AF_INET6"},
	"setsockopt": {"arg1 == SOL_SOCKET or IPPROTO_TCP", "arg2 == IPV6_V6ONLY"},
	"ioctl":      {"arg1 & IOCTL_TYPE_MASK == KVM_IOCTLS"},
	"mmap":       {"arg2 & PROT_EXEC == 0", "arg3 & MAP_HUGETLB == 0"},
	"openat":     {"arg2 & O_TRUNC|O_ACCMODE == O_RDONLY or O_WRONLY or O_RDWR"},
	"utimensat":  {"arg1 == 0"},
	"fchmod":     {"arg1 & S_ISUID|S_ISGID == 0"},
	"fcntl":      {"arg1 == F_GETFD or F_SETFD or F_GETFL or F_SETFL or F_OFD_GETLK or F_DUPFD_CLOEXEC"},
	"prctl": {
		"arg0 == PR_SET_NAME or PR_GET_NAME or PR_SET_TIMERSLACK or PR_MCE_KILL or PR_CAPBSET_READ",
		"arg1 == 0",
	},

	"inotify_add_watch": {"arg2 & IN_ONLYDIR|IN_ACCESS|IN_OPEN|IN_CLOSE_NOWRITE == IN_ONLYDIR"},
}

// cloudOnlyWith takes the place of both of those lists for these calls of Cloud Hypervisor's. It has
// no datagram socket, so it may copy any descriptor and use sendmsg on it.
var cloudOnlyWith = map[string][]string{
	"dup": nil, "sendmsg": nil,
	"sendto":     {"arg4 == 0"},
	"socket":     {"arg1 & SOCK_TYPE_MASK == SOCK_STREAM"},
	"socketpair": {"arg1 & SOCK_TYPE_MASK == SOCK_STREAM"},
	"seccomp":    {"arg1 == 0"},
	"open":       {"arg1 & O_TRUNC|O_ACCMODE == O_RDONLY or O_RDWR"},
	"ioctl":      append([]string{"arg1 == FIONBIO"}, onlyWith["ioctl"]...),
	"fcntl":      append([]string{"arg1 == F_OFD_SETLK"}, onlyWith["fcntl"]...),
	"prctl":      {"arg0 == PR_SET_NAME or PR_SET_NO_NEW_PRIVS or PR_SCHED_CORE"},
}

// fsdOnlyWith does the same for fsd, which holds the guest's locks.
var fsdOnlyWith = map[string][]string{
	"fcntl": {"arg1 == F_GETFD or F_GETFL or F_SETFL or F_OFD_GETLK or F_OFD_SETLK"},
	"flock": {"arg1 & LOCK_NB == LOCK_NB"},
}

// alsoNever is each process's own column of what it can never do.
var alsoNever = map[string]string{
	"vmmd":             "socket openat sendto sendmsg ioctl mprotect",
	"credd":            "socket openat sendto sendmsg recvmsg ioctl mprotect",
	"netd":             "openat sendto sendmsg ioctl mprotect",
	"fsd":              "socket sendto sendmsg recvmsg ioctl mprotect",
	"fsd-job":          "socket sendto sendmsg recvmsg ioctl mprotect linkat",
	"fsd-image":        "socket openat sendto sendmsg recvmsg ioctl mprotect",
	"git":              "socket sendto sendmsg recvmsg ioctl link linkat symlink symlinkat renameat2 fchmod utimensat",
	"cli-terminal":     "socket openat sendto sendmsg recvmsg ioctl mprotect",
	"qemu":             "fchmod utimensat unlinkat renameat2 mkdirat",
	"cloud-hypervisor": "fchmod utimensat unlink unlinkat renameat2 mkdirat setsockopt",
}

// forbiddenGrants returns what p allows and must not.
func forbiddenGrants(t *testing.T, name string, p *Policy, arch string) (found []string) {
	t.Helper()
	isForeignProgram := name == "qemu" || p.Base == "qemu" || name == "cloud-hypervisor" || name == "git"
	for _, e := range p.Entries(arch) {
		var forbidden bool
		switch e.Kind {
		case KindAllow:
			forbidden = isForbiddenCall(t, name, p, e, arch)
		case KindConnect:
			forbidden = (e.Name == "floor") != (name == "netd")
		case KindPath:
			forbidden = !isForeignProgram || e.access == "write"
		}
		if forbidden {
			found = append(found, e.Name)
		}
	}
	return found
}

func isForbiddenCall(t *testing.T, name string, p *Policy, allowed Entry, arch string) bool {
	t.Helper()
	conditions := onlyWith[allowed.Name]
	never := slices.Contains(strings.Fields(neverGranted+" "+alsoNever[name]+" "+alsoNever[p.Base]), allowed.Name)
	if own, listed := cloudOnlyWith[allowed.Name]; listed && name == "cloud-hypervisor" {
		conditions = own
		never = false
	}
	if allowed.Name == "sendmsg" && (name == "qemu" || p.Base == "qemu") {
		never = false // See TestQEMUCanHaveNoDatagramSocket.
	}
	if own, listed := fsdOnlyWith[allowed.Name]; listed && name == "fsd" {
		conditions = own
	}
	var bounds []Entry
	for _, when := range conditions {
		alternatives, err := p.Alternatives(Rule{When: []string{when}}, arch)
		require.NoError(t, err)
		bounds = append(bounds, Entry{Kind: KindAllow, Name: allowed.Name, when: alternatives})
	}
	return never || (bounds != nil && !allowed.impliedBy(bounds))
}

func TestWhatNoPolicyMayEverGrant(t *testing.T) {
	for call := range strings.FieldsSeq(neverGranted) {
		require.True(t, knownCall(call), call)
	}
	for _, name := range Names[1:] {
		p, err := Load(name)
		require.NoError(t, err)
		require.False(t, p.DenyList, name)
		for _, arch := range Architectures {
			assert.Empty(t, forbiddenGrants(t, name, p, arch), "%s on %s", name, arch)
			j, err := p.Jail(arch, "/usr/bin/program")
			require.NoError(t, err)
			assert.Contains(t, j.Limits, plan.Limit{Resource: resources["core"]}, name)
		}
	}
	widened := parse(t, allow("ptrace")+allow("tgkill")+allow("socket", "arg0 == AF_VSOCK"))
	assert.Equal(t, []string{"ptrace", "socket", "tgkill"}, forbiddenGrants(t, "netd", widened, "arm64"))
}

// QEMU's sendmsg is safe only while none of its sockets takes an address. Package nicwire shows that its NIC takes
// none.
func TestQEMUCanHaveNoDatagramSocket(t *testing.T) {
	p, err := Load("qemu")
	require.NoError(t, err)
	for _, e := range p.Entries("amd64") {
		if e.Kind == KindAllow && strings.HasPrefix(e.Name, "socket") {
			assert.Regexp(t, `^arg0 == AF_UNIX, .* == SOCK_STREAM,`, e.Detail)
		}
	}
}

func TestCloudHypervisorHasOnlyLocalStreams(t *testing.T) {
	p, err := Load("cloud-hypervisor")
	require.NoError(t, err)
	assert.False(t, slices.ContainsFunc(p.Descriptors, func(d Descriptor) bool { return d.Name == "nic" }))
	for _, e := range p.Entries("amd64") {
		if e.Kind == KindAllow && strings.HasPrefix(e.Name, "socket") {
			assert.Regexp(t, `^arg0 == AF_UNIX, .* == SOCK_STREAM,`, e.Detail)
		}
	}
}

func TestAWholePolicyCanBeABase(t *testing.T) {
	p := parse(t, "base = 'qemu'\n"+allow("memfd_create"))
	changes := Diff(parse(t, "base = 'qemu'"), p)
	require.NotEmpty(t, changes)
	for _, change := range changes {
		assert.Equal(t, "memfd_create", change.Name)
	}
	assert.True(t, p.Isolate.DropRoot)
	_, err := Parse("p.toml", []byte("base = 'vmmd'\n[[descriptor]]\nname = 'other'\nnumber = 3\nwhy = 'x'"))
	assert.ErrorContains(t, err, "the number of the descriptor")
}

func allow(call string, when ...string) string {
	var quoted []string
	for _, condition := range when {
		quoted = append(quoted, strconv.Quote(condition))
	}
	return fmt.Sprintf("[[allow]]\ncall = %q\nwhen = [%s]\nwhy = 'x'\n", call, strings.Join(quoted, ", "))
}

func refuse(call, errno string) string {
	return fmt.Sprintf("[[refuse]]\ncall = %q\nerrno = %q\nwhy = 'x'\n", call, errno)
}

func parse(t *testing.T, text string) *Policy {
	t.Helper()
	p, err := Parse("p.toml", []byte(text))
	require.NoError(t, err, text)
	return p
}

func TestMistakesHaveTheirFileAndLine(t *testing.T) {
	for text, want := range map[string]string{
		"[[allow]]\ncall = 'write'\n":                           "p.toml:5: this allow has no reason",
		"[[allow]]\ncall = 'write'\nwhy = ' '\n":                "p.toml:5: this allow has no reason",
		"[[allow]]\ncall = 'write'\nwhy = 'x'\nwen = []\n":      `p.toml:8: unknown key "allow.wen"`,
		"[[path]]\npaths = ['/etc']\naccess = 'read'\n":         "p.toml:5: this path has no reason",
		"[[path]]\npaths = ['etc']\naccess = 'read'\nwhy='x'\n": `p.toml:5: "etc" is not a plain absolute path`,

		refuse("read", "EPERM"):                  "p.toml:5: this refuses calls to read that p.toml:1 allows",
		refuse("write", "ENOPE"):                 `p.toml:5: unknown errno "ENOPE"`,
		"[[allow]\n":                             "p.toml:5: ",
		allow("wirte"):                           `p.toml:5: unknown call "wirte"`,
		allow("connect"):                         "p.toml:5: connect always goes to the supervisor",
		allow("socket", "arg0 == AF_NOPE"):       `unknown name "AF_NOPE"`,
		allow("socket", "arg0 != AF_UNIX"):       `p.toml:5: in "arg0 != AF_UNIX"`,
		allow("socket", "arg0 & 1 == 2"):         "can never match",
		allow("socket", "arg0 == 1", "arg0 < 2"): "each argument once",
	} {
		_, err := Parse("p.toml", []byte(allow("read")+text))
		assert.ErrorContains(t, err, want)
	}
}

func TestDiffSaysWhatWidens(t *testing.T) {
	path := func(name, access string) string {
		return fmt.Sprintf("[[path]]\npaths = [%q]\naccess = %q\nwhy = 'x'\n", name, access)
	}
	limit := func(n int) string { return fmt.Sprintf("[[limit]]\nname = 'nofile'\nvalue = %d\nwhy = 'x'\n", n) }
	digest := func(text string) string { return Digest(parse(t, text).Entries("amd64")) }
	effects := func(a, b string) (list []string) {
		for _, change := range Diff(parse(t, a), parse(t, b)) {
			list = append(list, change.Effect)
		}
		return slices.Compact(list)
	}
	for _, pair := range [][2]string{ // The second is the wider.
		{"", allow("read")},
		{"", allow("poll")},
		{"", "base = 'go-runtime'\n" + "[[limit]]\nname='core'\nvalue=0\nwhy='x'\n"},
		{allow("socket", "arg0 == AF_INET"), allow("socket", "arg0 == AF_INET or AF_UNIX")},
		{allow("socket", "arg0 == AF_INET", "arg2 == 0"), allow("socket", "arg0 == AF_INET")},
		{allow("mmap", "arg2 & 6 == 0"), allow("mmap", "arg2 & 4 == 0")},
		{allow("write", "arg0 == 3"), allow("write", "arg0 < 4")},
		{allow("tgkill", "arg0 == $pid"), allow("tgkill")},
		{path("/usr/lib", "read"), path("/usr", "read")},
		{path("/usr", "read"), path("/usr", "write")},
		{limit(8), limit(9)}, {limit(8), ""}, {"", "[[connect]]\nto = 'floor'\nwhy = 'x'"},
		{"[isolate]\nnamespaces = ['net']\nwhy = 'x'", ""}, {"", "deny_list = true"},
		{"deny_list = true\n[[deny]]\ncall = 'bpf'\nwhy = 'x'", "deny_list = true"},
	} {
		assert.Equal(t, Widens, effects(pair[0], pair[1])[0], pair)
		assert.NotEqual(t, digest(pair[0]), digest(pair[1]), pair)
		if !strings.Contains(pair[1], "base") {
			assert.Equal(t, []string{Narrows}, effects(pair[1], pair[0]), pair)
		}
	}
	before := allow("read") + allow("socket", "arg0 == AF_INET or AF_UNIX")
	after := allow("socket", "arg0 == 1") + allow("socket", "arg0 == 2") + allow("read")
	after = strings.ReplaceAll(after, "'x'", "'another reason'")
	assert.Empty(t, effects(before, after))
	assert.Equal(t, digest(before), digest(after))
}
