package journalstore

import (
	"os"

	"quoll/internal/audit"
	"quoll/internal/vmdir"
)

var ledgerFormat = format[audit.LedgerLine]{
	newest:    audit.LedgerVersion,
	versionOf: func(line audit.LedgerLine) int { return line.Version },
}

// ReadLedger returns the lines of the journal's ledger past the cursor, and moves it. If the ledger has been condensed
// since, they are all of its lines, and startsOver is set.
func (j Journal) ReadLedger(cursor *Cursor) (lines []audit.LedgerLine, startsOver bool, _ error) {
	before := cursor.file
	lines, err := ledgerFormat.read(j.Path+vmdir.LedgerSuffix, cursor)
	return lines, cursor.file != nil && !os.SameFile(before, cursor.file), err
}
