package store

import (
	"quoll/cli/internal/store/atomicfile"
	"quoll/cli/internal/store/imagestore"
	"quoll/cli/internal/store/journalstore"
	"quoll/cli/internal/store/secretstore"
	"quoll/cli/internal/store/sparse"
	"quoll/cli/internal/store/templatestore"
)

//nolint:revive // Each is described in its own package.
type (
	Cursor      = journalstore.Cursor
	Disk        = imagestore.Disk
	Disks       = imagestore.Batch
	Image       = imagestore.Image
	ImageConfig = imagestore.Config
	Journal     = journalstore.Journal
	Kernel      = imagestore.Kernel
	LogLine     = journalstore.LogLine
	Secret      = secretstore.Secret
	Template    = templatestore.Template
)

//nolint:revive // Each is described in its own package.
const (
	Anywhere  = secretstore.Anywhere
	InFile    = secretstore.InFile
	InKeyring = secretstore.InKeyring
)

//nolint:revive // Each is described in its own package.
var (
	Commit        = atomicfile.Commit
	ErrNoSecret   = secretstore.ErrNoSecret
	ErrNoTemplate = templatestore.ErrNoTemplate
	Used          = sparse.Used
	UsedUnder     = sparse.UsedUnder
)
