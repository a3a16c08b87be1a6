// Package policies holds the data that says what Quoll's processes may do.
package policies

import "embed"

// Jails has one file for each jail, as jails/NAME.toml. Package jail reads them.
//
//go:embed jails/*.toml
var Jails embed.FS

// Advisories lists flaws in host kernels, as TOML.
//
//go:embed advisories.toml
var Advisories []byte

// Presets says what --allow @NAME stands for, as TOML.
//
//go:embed presets.toml
var Presets []byte

// Seatbelt has the jails of macOS, as seatbelt/NAME.sb. Each follows seatbelt/base.sb.
//
//go:embed seatbelt/*.sb
var Seatbelt embed.FS

// Untracked lists the untracked files that an agent gets or does not get whatever git says of them, as TOML.
//
//go:embed untracked.toml
var Untracked []byte

// Agents says what `quoll agent` runs, as TOML.
//
//go:embed agents.toml
var Agents []byte
