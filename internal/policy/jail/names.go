package jail

import (
	_ "embed"
	"slices"
	"strconv"
	"strings"
	"sync"

	"quoll/schemas/plan"
)

// Architectures are the ones for which every policy is written.
var Architectures = []string{"amd64", "arm64"}

// callTable has a line "ARCH NUMBER NAME" for each system call, in order.
//
//go:embed calls.txt
var callTable string

var callNames = sync.OnceValue(func() map[string][]string {
	names := map[string][]string{}
	for line := range strings.Lines(callTable) {
		fields := strings.Fields(line)
		number, err := strconv.Atoi(fields[1])
		if err != nil {
			continue // This is the heading.
		}
		arch := fields[0]
		for len(names[arch]) < number {
			names[arch] = append(names[arch], "")
		}
		names[arch] = append(names[arch], fields[2])
	}
	return names
})

// CallNames lists an architecture's Linux system calls by number. Unused numbers have no name.
func CallNames(arch string) []string { return callNames()[arch] }

func knownCall(name string) bool {
	return name != "" && slices.ContainsFunc(Architectures, func(arch string) bool {
		return slices.Contains(CallNames(arch), name)
	})
}

// constant returns a name's value in Linux. The values are spelled out so that any host can read a policy.
func constant(name, arch string) (uint64, bool) {
	if name == "O_NOFOLLOW" && arch == "arm64" {
		return 0x8000, true
	}
	value, ok := constants[name]
	return value, ok
}

var constants = map[string]uint64{
	"AF_UNIX": 1, "AF_INET": 2, "AF_INET6": 10, "AF_NETLINK": 16, "AF_PACKET": 17, "AF_VSOCK": 40,
	"SOCK_STREAM": 1, "SOCK_DGRAM": 2, "SOCK_RAW": 3,
	"SOL_SOCKET": 1, "SO_TYPE": 3, "SO_ERROR": 4, "SO_BROADCAST": 6, "SO_KEEPALIVE": 9, "SO_LINGER": 13,
	"IPPROTO_TCP": 6, "TCP_NODELAY": 1, "TCP_KEEPIDLE": 4, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 6,
	"IPPROTO_IPV6": 41, "IPV6_V6ONLY": 26, "MSG_FASTOPEN": 0x20000000,

	"O_RDONLY": 0, "O_WRONLY": 1, "O_RDWR": 2, "O_ACCMODE": 3,
	"O_CREAT": 0x40, "O_TRUNC": 0x200, "O_NOFOLLOW": 0x20000, "S_ISUID": 0o4000, "S_ISGID": 0o2000,
	"F_GETFD": 1, "F_SETFD": 2, "F_GETFL": 3, "F_SETFL": 4, "F_OFD_GETLK": 36, "F_DUPFD_CLOEXEC": 1030,
	"FALLOC_FL_KEEP_SIZE": 1, "FALLOC_FL_PUNCH_HOLE": 2, "FALLOC_FL_ZERO_RANGE": 0x10,
	"RENAME_WHITEOUT": 4, "F_OFD_SETLK": 37, "LOCK_NB": 4,
	"FIONBIO": 0x5421, "TCGETS": 0x5401, "TIOCGWINSZ": 0x5413,

	"IN_ACCESS": 1, "IN_CLOSE_NOWRITE": 0x10, "IN_OPEN": 0x20, "IN_ONLYDIR": 0x1000000, "IN_DONT_FOLLOW": 0x2000000,

	"PROT_EXEC": 4, "MAP_SHARED": 1, "MAP_ANONYMOUS": 0x20, "MAP_GROWSDOWN": 0x100, "MAP_LOCKED": 0x2000,
	"MAP_HUGETLB":   0x40000,
	"MADV_DONTNEED": 4, "MADV_FREE": 8, "MADV_DONTFORK": 10, "MADV_MERGEABLE": 12, "MADV_HUGEPAGE": 14,
	"MADV_NORMAL": 0, "MADV_RANDOM": 1, "MADV_SEQUENTIAL": 2, "MADV_WILLNEED": 3, "MADV_DODUMP": 17,
	"MADV_WIPEONFORK": 18, "MADV_NOHUGEPAGE": 15, "MADV_DONTDUMP": 16, "MADV_GUARD_INSTALL": 102,

	"CLONE_FILES": 0x400, "CLONE_THREAD": 0x10000,
	"PR_SET_DUMPABLE": 4, "PR_SET_NAME": 15, "PR_GET_NAME": 16, "PR_CAPBSET_READ": 23, "PR_SET_TIMERSLACK": 29,
	"PR_MCE_KILL": 33, "PR_SET_NO_NEW_PRIVS": 38, "PR_SCHED_CORE": 62, "PR_SCHED_CORE_GET": 0,
	"PR_SCHED_CORE_CREATE": 1, "PR_SCHED_CORE_SHARE_FROM": 3, "PR_GET_PDEATHSIG": 2, "PR_GET_DUMPABLE": 3,
	"PR_GET_KEEPCAPS": 7, "PR_GET_SECCOMP": 21, "PR_GET_TSC": 25, "PR_GET_SECUREBITS": 27, "PR_GET_TIMERSLACK": 30,
	"PR_MCE_KILL_GET": 34, "PR_GET_CHILD_SUBREAPER": 37, "PR_GET_NO_NEW_PRIVS": 39, "PR_GET_TID_ADDRESS": 40,
	"PR_SET_THP_DISABLE": 41, "PR_GET_THP_DISABLE": 42, "PR_CAP_AMBIENT": 47, "PR_SVE_GET_VL": 51,
	"PR_GET_SPECULATION_CTRL": 52, "PR_GET_TAGGED_ADDR_CTRL": 56, "PR_SME_GET_VL": 64, "PR_GET_MDWE": 66,
	"PR_GET_AUXV": 0x41555856, "SECCOMP_SET_MODE_FILTER": 1, "PR_SET_VMA": 0x53564d41,
	"ARCH_GET_FS": 0x1003, "ARCH_GET_CPUID": 0x1011, "ARCH_GET_XCOMP_SUPP": 0x1021, "ARCH_GET_XCOMP_PERM": 0x1022,
	"ARCH_REQ_XCOMP_PERM": 0x1023, "ARCH_CET_STATUS": 0x3001, "ARCH_SHSTK_ENABLE": 0x5001,
	"ARCH_SHSTK_STATUS": 0x5005, "ARCH_SET_FS": 0x1002, "ARCH_GET_XCOMP_GUEST_PERM": 0x1024,
	"ARCH_REQ_XCOMP_GUEST_PERM": 0x1025,

	// These names are ours, not Linux's.
	"CLONE_NAMESPACES": 0x7e020000, // every CLONE_NEW flag that clone takes
	"SOCK_TYPE_MASK":   0xf,        // a socket's type without its flags
	"INT_MASK":         0xffffffff, // the half of a register that an int argument uses
	"IOCTL_TYPE_MASK":  0xff00,     // the part of a request that says which driver it is for
	"KVM_IOCTLS":       0xae00, "BLOCK_IOCTLS": 0x1200, "TERMINAL_IOCTLS": 0x5400, "XFS_IOCTLS": 0x5800,
}

var errnos = map[string]uint16{
	"EPERM": 1, "ENOENT": 2, "EACCES": 13, "EINVAL": 22, "ENOTTY": 25, "ENOSYS": 38,
	"ENOPROTOOPT": 92, "EOPNOTSUPP": 95,
}

var resources = map[string]int32{"fsize": 1, "data": 2, "stack": 3, "core": 4, "nofile": 7, "memlock": 8}

var accesses = map[string]plan.Access{
	"read":   plan.Access_read,
	"load":   plan.Access_load,
	"write":  plan.Access_write,
	"device": plan.Access_device,
}
