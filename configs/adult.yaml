# UCI Adult, a census table: does this person earn more than $50,000?
# Run: ctrflow fetch adult && ctrflow run adult
name: adult
data:
  train: data/adult/adult.data
  test: data/adult/adult.test
  columns: [age, workclass, fnlwgt, education, education_num, marital_status, occupation,
            relationship, race, sex, capital_gain, capital_loss, hours_per_week, native_country,
            income]
  missing: "?"
  label:  # the test file ends its labels with a dot
    column: income
    positive: [">50K", ">50K."]
    negative: ["<=50K", "<=50K."]
  dense: [age, fnlwgt, education_num, capital_gain, capital_loss, hours_per_week]
  categorical: [workclass, education, marital_status, occupation, relationship, race, sex,
                native_country]
