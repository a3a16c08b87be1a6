package boot

import (
	"quoll/cli/internal/config"
	"quoll/cli/internal/hosttool"
	"quoll/cli/internal/hypervisor"
	"quoll/cli/internal/nofollow"
	"quoll/cli/internal/plan"
	"quoll/cli/internal/protect"
	"quoll/cli/internal/store"
	planschema "quoll/schemas/plan"
)

// CloudHypervisorVariable belongs to package hypervisor. Use it from there.
const CloudHypervisorVariable = hypervisor.CloudHypervisorVariable

// These belong to other packages. Use them from there.
var (
	ErrNotInstalled     = hosttool.ErrNotInstalled
	FindGit             = hosttool.FindGit
	FindJailedGit       = hosttool.FindJailedGit
	FindMke2fs          = hosttool.FindMke2fs
	FormatDisk          = hosttool.FormatDisk
	FindQEMU            = hypervisor.FindQEMU
	FindCloudHypervisor = hypervisor.FindCloudHypervisor
	KVMProblem          = hypervisor.KVMProblem
	OpenFolder          = nofollow.OpenDir
	GlobsIn             = plan.GlobsIn
	MemoryOf            = plan.MemoryOf
	PolicyOf            = plan.PolicyOf
	ProtectGlobs        = protect.Globs
)

// Floor is plan.AllowList. Use that.
func Floor(spec config.Spec, session store.Session) ([]planschema.Reach, error) {
	return plan.AllowList(spec, session.Proxies)
}
