package audit

// LedgerVersion is the version of a LedgerLine. Fields may be added without changing it.
const LedgerVersion = 1

// A LedgerLine is one line of the ledger that lies beside a journal, as JSON.
type LedgerLine struct {
	Version int    `json:"version"`
	VMID    string `json:"vm_id"`
	Usage
}

// Usage is control.capnp's struct of that name, which explains its fields. It is not generated, because it needs
// JSON tags.
type Usage struct {
	Time  int64  `json:"time"`
	Host  string `json:"host"`
	Model string `json:"model"`
	Counts
}

// Counts are what a number of model requests have used. No token is in two of them.
type Counts struct {
	Requests   int64 `json:"requests"`
	Input      int64 `json:"input_tokens"`
	Output     int64 `json:"output_tokens"`
	CacheRead  int64 `json:"cache_read_tokens"`
	CacheWrite int64 `json:"cache_write_tokens"`
	Unknown    int64 `json:"unknown_requests"`
	Estimated  int64 `json:"estimated_tokens"`
}

// Known returns the tokens that replies have stated.
func (c Counts) Known() int64 { return c.Input + c.Output + c.CacheRead + c.CacheWrite }

// Spent returns what counts against a budget.
func (c Counts) Spent() int64 { return c.Known() + c.Estimated }

// Plus returns the sum of both.
func (c Counts) Plus(other Counts) Counts { return c.plusTimes(other, 1) }

// Minus returns the difference.
func (c Counts) Minus(other Counts) Counts { return c.plusTimes(other, -1) }

func (c Counts) plusTimes(other Counts, factor int64) Counts {
	return Counts{
		Requests:   c.Requests + factor*other.Requests,
		Input:      c.Input + factor*other.Input,
		Output:     c.Output + factor*other.Output,
		CacheRead:  c.CacheRead + factor*other.CacheRead,
		CacheWrite: c.CacheWrite + factor*other.CacheWrite,
		Unknown:    c.Unknown + factor*other.Unknown,
		Estimated:  c.Estimated + factor*other.Estimated,
	}
}
