package jobs_test

import (
	"fmt"
	"log"

	"github.com/heatsink/heatsink/jobs"
)

func ExampleSet_Judge() {
	rules, err := jobs.NewSet(
		jobs.Rule{ID: "slow-reports", Action: jobs.Limit, Class: "Report*", Rate: 10, PerTenant: true},
		jobs.Rule{ID: "stop-42", Action: jobs.Quarantine, Class: "ReportJob", Tenant: "42"},
	)
	if err != nil {
		log.Fatal(err)
	}
	for _, job := range []jobs.Job{{Class: "ReportJob", Tenant: "42"}, {Class: "ReportJob", Tenant: "7"},
		{Class: "MailJob", Tenant: "42"}} {
		if v := rules.Judge(job, nil); v.Rule != nil {
			fmt.Println(job.Class, job.Tenant, "meets", v.Rule.ID)
		} else {
			fmt.Println(job.Class, job.Tenant, "runs")
		}
	}
	// Output:
	// ReportJob 42 meets stop-42
	// ReportJob 7 meets slow-reports
	// MailJob 42 runs
}

func ExampleSidekiq_Parse() {
	reader, err := jobs.NewSidekiq(map[string]string{"default": "args.0", "ReportJob": "cattr.tenant_id"})
	if err != nil {
		log.Fatal(err)
	}
	job, _ := reader.Parse([]byte(`{"class":"SyncJob","queue":"default","jid":"b539","args":[9007199254740993]}`))
	fmt.Printf("%+v\n", job)
	// Output: {ID:b539 Class:SyncJob Tenant:9007199254740993 Queue:default}
}
