// Compacts the benchmark's table with iceberg-go's defaults. The argument is a job, as in job.py.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"syscall"
	"time"

	"github.com/apache/iceberg-go/catalog/rest"
	_ "github.com/apache/iceberg-go/io/gocloud/s3"
	"github.com/apache/iceberg-go/table"
	"github.com/apache/iceberg-go/table/compaction"
)

func main() {
	var job struct {
		Storage    map[string]string `json:"storage"`
		RestURI    string            `json:"rest_uri"`
		TimingFile string            `json:"timing_file"`
	}
	check(json.Unmarshal([]byte(os.Args[1]), &job))
	ctx := context.Background()
	catalog := must(rest.NewCatalog(ctx, "default", job.RestURI, rest.WithAdditionalProps(job.Storage)))
	fragmented := must(catalog.LoadTable(ctx, table.Identifier{"db", "t"}))

	cpu, wall := cpuSeconds(), time.Now()
	compact(ctx, fragmented)
	timing := map[string]float64{
		"call_seconds":     time.Since(wall).Seconds(),
		"call_cpu_seconds": cpuSeconds() - cpu,
	}
	check(os.WriteFile(job.TimingFile, must(json.Marshal(timing)), 0o600))
}

func compact(ctx context.Context, fragmented *table.Table) {
	var groups []table.CompactionTaskGroup
	for _, planned := range must(compaction.Analyze(ctx, fragmented, compaction.DefaultConfig())).Groups {
		groups = append(groups, table.CompactionTaskGroup{
			PartitionKey:   planned.PartitionKey,
			Tasks:          planned.Tasks,
			TotalSizeBytes: planned.TotalSizeBytes,
		})
	}
	transaction := fragmented.NewTransaction()
	must(transaction.RewriteDataFiles(ctx, groups, table.RewriteDataFilesOptions{}))
	must(transaction.Commit(ctx))
}

func cpuSeconds() float64 {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
