package bundle

// A user's own set-up for an agent is a tar archive of regular files, named from the guest's home directory.

const (
	// SetUpArgument has the guest's agent install the archive on its stdin.
	SetUpArgument = "install-set-up"

	// SetUpManifest lists, in the guest's home directory, what the last archive brought.
	SetUpManifest = ".quoll-set-up.json"

	// HomeMark stands for the guest's home directory in a file that is merged.
	HomeMark = "@GUEST_HOME@"

	// MergeRecord is the PAX record that says how a file is merged with the guest's. Without it, it replaces that.
	MergeRecord = "QUOLL.merge"

	// DefaultsRecord has settings, in the file's own format, for what neither the file nor the guest's has set.
	DefaultsRecord = "QUOLL.defaults"
)

// The values of MergeRecord.
const (
	// MergeKeys replaces only the top-level keys of a JSON or TOML file.
	MergeKeys = "keys"

	// MergeMarkdown and MergeLines replace only a marked block of the text.
	MergeMarkdown = "markdown"
	MergeLines    = "lines"
)
