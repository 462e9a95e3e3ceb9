# Times one of bnlearn's searches on continuous or mixed data. Usage: continuous_structure.R CELLS.bin COLUMNS.txt ALGORITHM [NODE ALPHA]
# COLUMNS.txt has a name and a number of states, 0 if continuous, on each line.
# Prints the seconds, then one line per arc, or per neighbour of NODE; an undirected edge is two opposite arcs.
suppressMessages(library(bnlearn))
arguments <- commandArgs(trailingOnly = TRUE)
columns <- read.table(arguments[2], colClasses = c("character", "integer"))
rows <- file.size(arguments[1]) / 8 / nrow(columns)
source <- file(arguments[1], "rb")
data <- lapply(columns[[2]], function(states) {
  cells <- readBin(source, "double", rows)
  if (states) factor(cells, levels = seq_len(states) - 1) else cells
})
close(source)
data <- list2DF(setNames(data, columns[[1]]))
invisible(suppressWarnings(hc(data[, 1:3])))
if (length(arguments) > 3) {
  alpha <- as.numeric(arguments[5])
  seconds <- system.time(lines <- learn.nbr(data, arguments[4], arguments[3], alpha = alpha))[["elapsed"]]
} else {
  seconds <- system.time(graph <- suppressWarnings(match.fun(arguments[3])(data)))[["elapsed"]]
  lines <- paste(arcs(graph)[, "from"], arcs(graph)[, "to"])
}
writeLines(c(format(seconds), lines))
