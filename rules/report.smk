# New tables redraw only the plots whose own data has changed.
rule plot:
    input:
        ancient(inputs.tables_of_plot),
    output:
        svg="{results}/plots/{plot}.svg",
        png="{results}/plots/{plot}.png",
        drawing="{results}/.work/drawings/{plot}.json",
    log:
        "{results}/.work/logs/plot/{plot}.log",
    localrule: True
    threads: 0
    run:
        with call.running(log[0]):
            call.report.draw_plot(wildcards.plot)


rule report_page:
    input:
        rules.tables.output,
        inputs.plots,
    output:
        "{results}/PERF_REPORT.html",
    log:
        "{results}/.work/logs/report_page.log",
    localrule: True
    run:
        with call.running(log[0]):
            call.report.write_page()
