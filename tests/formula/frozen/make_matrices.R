# Writes r_matrices.json: R's model matrix for each formula, on six rows of data.csv and on new data.
library(splines)
d <- read.csv("data.csv", stringsAsFactors = TRUE)
d$flag <- as.logical(d$flag)
rights <- c(
  "flag/x", "0 + flag", "0 + flag + a", "0 + a + flag", "x:I(z > 0.5)", "x * flag", "0 + x:flag",
  "a/flag", "flag/a", "x:ifelse(z > 0.5, flag, FALSE)", "x:as.numeric(flag)",
  "b + x %in% b", "b + a %in% b", "x %in% (a + b)", "(a + b)/x", "-1 + x + 1", "a + x - 1",
  "ns(x, 3)", "ns(x)", "ns(w, df = 4)", "0 + ns(x, df = 4, intercept = T)",
  "ns(x, knots = c(-1, 0.5), Boundary.knots = c(-1.5, 1))", "bs(x, 5)",
  "0 + bs(z, df = 5, intercept = TRUE, Boundary.knots = c(0, 1))",
  "poly(x, 3)", "poly(x, 2, raw = T)", "scale(x)", "scale(z, center = F)", "scale(x, 1, 2)",
  "cut(x, 3)", "cut(w, c(-Inf, 0, 4, Inf))", "cut(w, c(0, 4, 8), include.lowest = TRUE)",
  "cut(w, c(0, 4, 8), right = F, include.lowest = T)", "cut(x, 3, labels = FALSE)",
  "cut(w, c(-1, 2, 9), labels = c('low', 'high'))", "relevel(cut(x, 3), ref = 2)",
  "I(a %in% c('p', 'r'))", "I(!w %in% 1:3)", "I(2 * w %% 3) + I(-w %/% 3)",
  "I((x - mean(x))/sd(x))", "I(z > median(z, na.rm = TRUE))", "I((x - min(x))/max(z))",
  "as.numeric(a)", "as.numeric(factor(k))", "as.numeric(factor(a, levels = c('r', 's', 'p', 'q')))",
  "interaction(a, b)", "interaction(b, k, sep = '_')", "log(z, 2) + log(w + 1, base = 10)",
  "qlogis(z) + plogis(x) + qnorm(z) + round(x, 1) + ceiling(x)", "sin(2 * pi * z)", "I(flag == F)",
  "relevel(a, ref = 2)", "relevel(factor(a, levels = c('r', 'p', 'q')), 3)",
  "C(a, contr.treatment(3))", "C(a, contr.treatment(3, base = 2))", "C(a, contr.sum(3))",
  "C(a, contr.helmert)", "C(a, contr.poly)", ". - g - t - w", "(. - g - t - w - k - a - z)^2"
)
entries <- sapply(rights, function(right) {
  m <- model.matrix(as.formula(paste("y ~", right)), d)
  sprintf('"%s": [%s]', right, paste(sprintf("%.10g", t(m[c(1:5, 120), ])), collapse = ","))
})
beyond <- predict(ns(d$x, 3), c(-6, 0.1, 7))
entries <- c(entries, sprintf('"beyond": [%s]', paste(sprintf("%.10g", t(beyond)), collapse = ",")))
writeLines(c("{", paste(entries, collapse = ",\n"), "}"), "r_matrices.json")
